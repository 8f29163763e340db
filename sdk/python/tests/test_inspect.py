import os
from collections.abc import AsyncIterator
from pathlib import Path

import anyio
import httpx
import pytest
from inspect_ai.util import OutputLimitExceededError, SandboxEnvironmentLimits, SandboxUnavailableError

from sandq import AsyncClient
from sandq.adapters.inspect_ai import SandqConfig, SandqSandboxEnvironment

pytestmark = pytest.mark.anyio


@pytest.fixture
async def box(request: pytest.FixtureRequest, tmp_path: Path) -> AsyncIterator[SandqSandboxEnvironment]:
    config = tmp_path / "sandq-sandbox.yaml"
    config.write_text("template: unprivileged\nlimits: {memory_mb: 256}\n" + getattr(request, "param", ""))
    environments = await SandqSandboxEnvironment.sample_init("task", str(config), {})
    yield environments["default"].as_type(SandqSandboxEnvironment)
    await SandqSandboxEnvironment.sample_cleanup("task", str(config), environments, False)


async def test_cleanup_ends_the_session(aclient: AsyncClient) -> None:
    config = SandqSandboxEnvironment.config_deserialize(SandqConfig(env={"A": "b"}).model_dump())
    environments = await SandqSandboxEnvironment.sample_init("task", config, {})
    box = environments["default"].as_type(SandqSandboxEnvironment)
    assert (await box.exec(["printenv", "A"])).stdout == "b\n" and len({config, config}) == 1
    await SandqSandboxEnvironment.sample_cleanup("task", config, environments, True)
    assert (await aclient.get_session(box.session.id)).info.state == "ended"


async def test_a_command_that_times_out_is_not_run_again(box: SandqSandboxEnvironment) -> None:
    with pytest.raises(TimeoutError):
        await box.exec(["sleep", "999"], timeout=1, timeout_retry=True)
    headers = {"Authorization": f"Bearer {os.environ['SANDQ_TOKEN']}"}
    jobs = httpx.get(f"{os.environ['SANDQ_URL']}/v1/sessions/{box.session.id}/jobs", headers=headers, trust_env=False, timeout=None)
    assert [(job["status"], job["attempts"]) for job in jobs.json()["jobs"]] == [("timed_out", 1)]


async def test_exec(box: SandqSandboxEnvironment) -> None:
    await box.write_file("sub/f", "a\r\n")
    result = await box.exec(["sh", "-c", "cat f -; echo $V >&2; exit 126"], input=b"in", cwd="sub/../sub", env={"V": "v"}, timeout=99999)
    assert (result.success, result.returncode, result.stdout, result.stderr) == (False, 126, "a\r\nin", "v\n")
    assert (await box.exec(["id", "-u"], user="root")).stdout == "0\n"
    assert "nobody-here" in (await box.exec(["true"], user="nobody-here")).stderr
    assert not (await box.exec(["true"], cwd="missing")).success
    assert (await box.exec(["missing"])).returncode == 127
    with pytest.raises(PermissionError):
        await box.exec(["/etc/passwd"])
    await box.session.hibernate()
    woken = await box.exec(["cat", "sub/f"])
    assert woken.stdout == "a\r\n" and "processes and Python variables are gone" in woken.stderr


async def test_a_command_line_above_the_apis_bound(box: SandqSandboxEnvironment) -> None:
    words = ["'$x\n" * 20_000] * 8
    assert (await box.exec(["printf", "%s", *words])).stdout == "".join(words)
    assert (await box.exec(["ls", "/tmp"])).stdout == ""


async def test_errors_are_those_that_inspect_expects(box: SandqSandboxEnvironment, monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(FileNotFoundError) as caught:
        await box.read_file("missing")
    assert caught.value.filename == "missing"
    with pytest.raises(IsADirectoryError):
        await box.read_file("/etc")
    with pytest.raises(PermissionError):
        await box.write_file("/etc/passwd", "")
    await box.write_file("bytes", b"\xff" * 9)
    with pytest.raises(UnicodeDecodeError):
        await box.read_file("bytes")

    monkeypatch.setattr(SandboxEnvironmentLimits, "MAX_READ_FILE_SIZE", 8)
    monkeypatch.setattr(SandboxEnvironmentLimits, "MAX_EXEC_OUTPUT_SIZE", 8)
    with pytest.raises(OutputLimitExceededError):
        await box.read_file("bytes", text=False)
    with pytest.raises(OutputLimitExceededError) as cut:
        await box.exec(["printf", "0123456789"])
    assert cut.value.truncated_output == "01236789"

    await box.session.delete()
    with pytest.raises(SandboxUnavailableError):
        await box.exec(["true"])


@pytest.mark.parametrize("box", ["", "background: true"], indirect=True)
async def test_commands_overlap(box: SandqSandboxEnvironment) -> None:
    await box.exec(["mkfifo", "pipe"])
    async with anyio.create_task_group() as group:
        group.start_soon(box.exec, ["sh", "-c", "(cat; echo met) >pipe"])
        assert (await box.exec(["cat", "pipe"])).stdout == "met\n"
