import base64

import anyio
import pytest

import sandq
from sandq.adapters import _shared
from sandq.adapters.stirrup import SandqCodeExecToolProvider

pytestmark = pytest.mark.anyio
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


async def test_commands(aclient: sandq.AsyncClient) -> None:
    env = SandqCodeExecToolProvider(shell_timeout=99999, limits={"memory_mb": 64})
    async with env:
        id = env.session.id
        result = await env.run_command("echo out; echo err >&2; exit 3")
        assert (result.exit_code, result.stdout, result.stderr, result.error_kind) == (3, "out\n", "err\n", None)
        assert (await env.run_command("sleep 999", timeout=1)).error_kind == "timeout"
        result = await env.run_command("echo before; tail /dev/zero")
        assert result.error_kind == "out_of_memory" and "before" in result.stderr
        assert (await env.run_command("\x00")).error_kind == "invalid_argument"
        await env.session.hibernate()
        assert "processes and Python variables are gone" in (await env.run_command("mkfifo pipe")).stderr
        async with anyio.create_task_group() as group:
            group.start_soon(env.run_command, "echo met >pipe")
            assert (await env.run_command("cat pipe")).stdout == "met\n"
    assert (await aclient.get_session(id)).info.state == "ended"
    with pytest.raises(RuntimeError, match="not started"):
        await env.run_command("true")


async def test_an_allowed_command_runs_without_a_shell(aclient: sandq.AsyncClient) -> None:
    env = SandqCodeExecToolProvider(client=aclient, allowed_commands=["echo"])
    async with env:
        assert (await env.run_command("echo $HOME /*")).stdout == "$HOME /*\n"
        assert (await env.run_command("touch f")).error_kind == "command_not_allowed"
        assert not await env.file_exists("f")
    assert await aclient.templates(), "a client that was given stays open"


async def test_files_and_images(monkeypatch: pytest.MonkeyPatch) -> None:
    env = SandqCodeExecToolProvider()
    async with env:
        await env.write_file_bytes("out/a b.gif", PIXEL)
        await env.run_command("cd out; mkdir -p d/e; touch d/1 d/2 d/e/3; ln -s /etc/passwd leak; ln -s /etc etc")
        assert await env.read_file_bytes("/work/out/../out/a b.gif") == (await env.view_image("out/a b.gif")).data == PIXEL
        assert [await env.file_exists(path) for path in ("out/d/1", "out", "missing", "out/d/1/x")] == [True, False, False, False]
        assert [await env.is_directory(path) for path in ("out", "out/d/1")] == [True, False]
        assert await env.list_files("missing") == await env.list_files("out/d/1") == []
        for most in (100, 5):
            monkeypatch.setattr(_shared, "MOST_RESULTS", most)
            assert await env.list_files("out") == ["a b.gif", "d/1", "d/2", "d/e/3"]
        monkeypatch.setattr(_shared, "MOST_RESULTS", 2)
        with pytest.raises(sandq.errors.LimitExceeded):
            await env.list_files("out")

        with pytest.raises(FileNotFoundError):
            await env.view_image("missing.png")
        for path, reason in (("out/d/1", "not a valid image"), ("out", "cannot be viewed"), ("out/leak", "outside")):
            with pytest.raises(ValueError, match=reason):
                await env.view_image(path)
        with pytest.raises(ValueError, match="outside"):
            await env.output_destination_identity("out/etc/passwd", "out")
        assert [root.path for root in env.output_source_roots()] == ["/work"]
