"""Makes a session die as it would with its machine."""

import os
import re
import signal
import time
import uuid
from contextlib import suppress
from pathlib import Path

import sandq


def lose(session: sandq.Session) -> None:
    """Saves the files of a session, and then kills the first process of its sandbox."""
    session.hibernate()
    marker = uuid.uuid4().hex
    session.submit(["sh", "-c", "sleep 999; true", marker], background=True)
    deadline = time.monotonic() + 90
    while (pid := _process_with(marker)) is None:
        assert time.monotonic() < deadline, "the job never started"
        time.sleep(0.02)
    while _status(pid, "NSpid")[-1] != 1:
        (pid,) = _status(pid, "PPid")
    assert len(_status(pid, "NSpid")) > len(_status(os.getpid(), "NSpid")), "the job is in no sandbox"
    os.kill(pid, signal.SIGKILL)
    while session.refresh().state != "lost":
        assert time.monotonic() < deadline, session.info
        time.sleep(0.02)


def _process_with(argument: str) -> int | None:
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended
            if argument.encode() in (path / "cmdline").read_bytes().split(b"\0"):
                return int(path.name)
    return None


def _status(pid: int, field: str) -> list[int]:
    (numbers,) = re.findall(rf"^{field}:(.*)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return [int(number) for number in numbers.split()]
