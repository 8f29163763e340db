"""Runs pytest, and logs each test as it ends.

The worker runs this file as the job's program, and sends its config once through a pipe. That
has a key that signs each line of the log, so code under test gains nothing by writing there.
"""

from __future__ import annotations

import contextlib
import hmac
import json
import os
import sys
from typing import Any

MAX_MESSAGE = 2000


class Log:
    """Writes lines of the form "SIGNATURE JSON". They are numbered, so none can be removed or repeated unnoticed."""

    def __init__(self, path: str, key: str) -> None:
        self.fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        self.key = key.encode()
        self.pid = os.getpid()
        self.lines = 0

    def write(self, event: str, **fields: object) -> None:
        if os.getpid() != self.pid:  # a test has forked
            return
        line = json.dumps({"number": self.lines, "event": event, **fields}).encode()
        os.write(self.fd, hmac.new(self.key, line, "sha256").hexdigest().encode() + b" " + line + b"\n")
        self.lines += 1


class Plugin:
    """Gives each test the first outcome other than a pass among its setup, call and teardown."""

    def __init__(self, log: Log, root: str) -> None:
        self.log = log
        self.root = root
        self.folder = os.path.join(os.getcwd(), "")
        self.outcomes: dict[str, tuple[str, str]] = {}

    def name(self, nodeid: str) -> str:
        """Returns a test's id, with a path that is relative if it is in the job's folder, and otherwise absolute."""
        name = os.path.join(self.root, nodeid)
        return (name[len(self.folder) :] if name.startswith(self.folder) else name) or "."

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            outcome = "error" if report.failed else "skipped"
            self.log.write("not collected", name=self.name(report.nodeid), outcome=outcome, message=message_of(report))

    def pytest_collection_finish(self, session: Any) -> None:
        self.log.write("collected", names=[self.name(item.nodeid) for item in session.items])

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.outcomes.pop(nodeid, None)
        self.log.write("started", name=self.name(nodeid))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self.outcomes.get(report.nodeid, ("passed",))[0] != "passed":
            return
        if report.failed:
            self.outcomes[report.nodeid] = "failed" if report.when == "call" else "error", message_of(report)
        elif report.skipped:
            self.outcomes[report.nodeid] = "xfailed" if hasattr(report, "wasxfail") else "skipped", message_of(report)
        elif report.when == "call":
            self.outcomes[report.nodeid] = "passed", ""

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        outcome, message = self.outcomes.pop(nodeid, ("not_run", ""))
        self.log.write("ended", name=self.name(nodeid), outcome=outcome, message=message)


def message_of(report: Any) -> str:
    details = report.longrepr
    if isinstance(details, tuple):  # the file, line and reason of a skip
        return str(details[2])[:MAX_MESSAGE]
    crash = getattr(details, "reprcrash", None)
    return str(crash.message)[:MAX_MESSAGE] if crash else str(details)[-MAX_MESSAGE:]


def replace_self(code: str | None, file: str) -> None:
    """Deletes this program, which was saved as main.py so that it could start warm, and writes the job's code there."""
    del sys.modules["__main__"].__file__  # or multiprocessing would run that file in each new process
    with contextlib.suppress(OSError):
        os.unlink(sys.argv[0])
    if code is not None:
        with open(file, "wb") as saved:
            saved.write(code.encode())


def main() -> int:
    config = json.loads(sys.stdin.buffer.read())
    log = Log(config["log"], config.pop("key"))
    # Before the job's folder is searched, so that no file of the job's can stand in for pytest.
    folder = sys.path.pop(0)
    try:
        pytest = __import__("pytest")
    except ImportError as error:
        log.write("cannot run", message=f"the image has no pytest ({error}). Use the template polyglot, or add pytest to python_packages")
        return 1
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True  # in a session, it could outlast a change to the code
    replace_self(config["code"], config["file"])

    # An absolute path cannot be taken for an option.
    root = os.getcwd()
    paths = [os.path.join(root, path) for path in config["paths"]]
    for given, path in zip(config["paths"], paths):
        file = os.path.normpath(path.partition("::")[0])
        if not os.path.exists(file):
            log.write("cannot run", message=f"tests.paths has {given!r}, which does not exist. Add it to files, or correct it")
            return 1
        if os.path.commonpath([root, file]) != root:
            root = "/"  # tests outside pytest's root would all get ids without their file
    options = ["-q", f"--rootdir={root}", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
    exit_code = int(pytest.main([*options, *paths], plugins=[Plugin(log, root)]))
    log.write("finished", exit_code=exit_code)
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
