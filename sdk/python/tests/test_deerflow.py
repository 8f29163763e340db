import uuid
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import pytest
from deerflow.config.paths import Paths
from deerflow.sandbox.exceptions import SandboxError
from loss import lose

from sandq.adapters import deerflow
from sandq.adapters.deerflow import SandqSandbox, SandqSandboxProvider

WORKSPACE = "/mnt/user-data/workspace"


@pytest.fixture
def paths(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Paths:
    monkeypatch.setattr(deerflow, "get_paths", lambda: Paths(tmp_path))
    return Paths(tmp_path)


@pytest.fixture
def provider(paths: Paths, monkeypatch: pytest.MonkeyPatch) -> Iterator[SandqSandboxProvider]:
    config = SimpleNamespace(sandbox=SimpleNamespace(template="unprivileged", environment={"FROM": "config"}))
    monkeypatch.setattr(deerflow, "get_app_config", lambda: config)
    provider = SandqSandboxProvider()
    yield provider
    provider.shutdown()


def acquire(provider: SandqSandboxProvider, thread: str | None = None, user: str = "user-1") -> SandqSandbox:
    sandbox = provider.get(provider.acquire(thread, user_id=user))
    assert sandbox
    return sandbox


def test_each_user_and_thread_has_a_session_that_release_parks(provider: SandqSandboxProvider) -> None:
    thread = uuid.uuid4().hex
    first, other = acquire(provider, thread), acquire(provider, thread, "user-2")
    first.write_file(f"{WORKSPACE}/note", "kept")
    assert other.list_dir(WORKSPACE) == []
    provider.release(first.id)
    assert provider.get(first.id) is None and first.session.refresh().state == "parked"
    assert acquire(provider, thread).read_file(f"{WORKSPACE}/note") == "kept"
    for sandbox in (first, other):
        sandbox.session.delete()


def test_a_thread_keeps_its_files_through_hibernation_and_loss(provider: SandqSandboxProvider, paths: Paths) -> None:
    thread = uuid.uuid4().hex
    sandbox = acquire(provider, thread)
    assert sandbox.session.info.hibernates_at, "it has a TTL"
    sandbox.execute_command(f"echo work >{WORKSPACE}/f; echo early >outputs/report")
    provider.release(sandbox.id)
    sandbox.session.hibernate()
    sandbox = acquire(provider, thread)
    assert sandbox.execute_command(f"echo late >outputs/report; cat {WORKSPACE}/f").endswith("Files are kept.\nwork\n")

    lose(sandbox.session)
    assert sandbox.session.info.checkpoint
    uploads = paths.sandbox_uploads_dir(thread, user_id="user-1")
    uploads.mkdir(parents=True)
    (uploads / "new").write_text("upload\n")
    restored = acquire(provider, thread)
    notice, *files = restored.execute_command(f"cat {WORKSPACE}/f outputs/report uploads/new").splitlines()
    assert "restored with its files as of" in notice and files == ["work", "late", "upload"]
    assert restored.execute_command("true") == "(no output)"

    soon = restored.session.set_lifetime(ttl_s=3600).expires_at
    renewed = acquire(provider, thread).session.info.expires_at
    assert soon and renewed and (renewed - soon).days == 6
    restored.session.delete()


def test_outputs_reach_the_host_and_a_replacement_gets_them_back(provider: SandqSandboxProvider, paths: Paths) -> None:
    thread = uuid.uuid4().hex
    sandbox = acquire(provider, thread)
    sandbox.execute_command("cd /mnt/user-data/outputs; mkdir d; echo report >d/r.txt; ln -s /etc/passwd leak")
    provider.release(sandbox.id)
    outputs = paths.sandbox_outputs_dir(thread, user_id="user-1")
    assert [path.name for path in outputs.rglob("*")] == ["d", "r.txt"]

    sandbox = acquire(provider, thread)
    sandbox.session.delete()
    with pytest.raises(SandboxError):
        sandbox.execute_command("true")
    assert provider.get(sandbox.id) is None
    replacement = acquire(provider, thread)
    assert replacement.id == sandbox.id and replacement.download_file("/mnt/user-data/outputs/d/r.txt") == b"report\n"
    replacement.session.delete()


def test_the_prefix_works_in_commands_and_results(provider: SandqSandboxProvider) -> None:
    sandbox = acquire(provider)
    sandbox.write_file(f"{WORKSPACE}/src/a.py", f"print(open('{WORKSPACE}/b').read())\n")
    sandbox.write_file(f"{WORKSPACE}/src/a.py", "# Needle\n", append=True)
    sandbox.update_file(f"{WORKSPACE}/b", b"from b")
    sandbox.write_file(f"{WORKSPACE}/node_modules/c.py", "needle")
    assert sandbox.session.files.read_text("/home/agent/workspace/b") == "from b"
    output = sandbox.execute_command(f"cd {WORKSPACE}; python3 src/a.py; pwd -P; echo /home/agents $FROM $K >&2; exit 2", {"K": "v"})
    assert output == f"from b\n{WORKSPACE}\n/home/agents config v\n\nExit Code: 2"
    assert sandbox.execute_command("true") == "(no output)"
    assert "timed out" in sandbox.execute_command("sleep 999", timeout=0.05)
    with pytest.raises(ValueError):
        sandbox.execute_command("true", {"a;b": ""})

    assert sandbox.read_file(f"{WORKSPACE}/src/a.py", start_line=2, end_line=2) == "# Needle\n"
    assert sandbox.list_dir(WORKSPACE) == [f"{WORKSPACE}/b", f"{WORKSPACE}/src/", f"{WORKSPACE}/src/a.py"]
    assert sandbox.glob("/mnt/user-data", "*.py") == ([f"{WORKSPACE}/src/a.py"], False)
    assert sandbox.glob(WORKSPACE, "*", include_dirs=True, max_results=2) == ([f"{WORKSPACE}/b", f"{WORKSPACE}/src"], True)
    (match,), truncated = sandbox.grep(WORKSPACE, "ne+dle", glob="*.py")
    assert (match.path, match.line_number, match.line, truncated) == (f"{WORKSPACE}/src/a.py", 2, "# Needle", False)
    assert len(sandbox.grep(f"{WORKSPACE}/node_modules", "needle")[0]) == len(sandbox.list_dir(f"{WORKSPACE}/node_modules")) == 1
    assert sandbox.grep(WORKSPACE, "needle", case_sensitive=True) == ([], False)


def test_downloads_stay_inside_the_prefix(provider: SandqSandboxProvider) -> None:
    sandbox = acquire(provider)
    sandbox.execute_command(f"cd {WORKSPACE}; echo ok >f; ln -s {WORKSPACE}/f near; ln -s /etc far")
    assert sandbox.download_file(f"{WORKSPACE}/near") == b"ok\n"
    for path in ("/etc/passwd", f"{WORKSPACE}/../../../etc/passwd", f"{WORKSPACE}/far/passwd", "/mnt/user-data-other/f", "f"):
        with pytest.raises(PermissionError):
            sandbox.download_file(path)
    with pytest.raises(FileNotFoundError):
        sandbox.download_file(f"{WORKSPACE}/missing")
    provider.release(sandbox.id)
    assert sandbox.session.refresh().state == "ended"
