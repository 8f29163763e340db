"""deer-flow's Sandbox over a session."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager

from deerflow.sandbox.exceptions import SandboxError
from deerflow.sandbox.sandbox import Sandbox
from deerflow.sandbox.search import IGNORE_PATTERNS, GrepMatch, truncate_line

from .. import errors
from .._files import MOST_RESULTS
from .._notices import Notices
from .._sync import Session
from ._shared import Ceilings, absolute, inside

PREFIX = "/mnt/user-data"
MOST_FILE_BYTES = 100 << 20
_OUTPUT_BYTES = 1 << 20
_IGNORED = "{" + ",".join(IGNORE_PATTERNS) + "}"


class SandqSandbox(Sandbox):
    """Shows the session's working folder as /mnt/user-data."""

    def __init__(self, id: str, session: Session, ceilings: Ceilings, timeout: float) -> None:
        super().__init__(id)
        self.session = session
        self.gone = False
        self._ceilings, self._timeout, self._workdir = ceilings, timeout, session.info.workdir
        self._notices = Notices(session.info)
        self._mention = re.compile(rf"(?<![\w./~-]){re.escape(self._workdir)}(?![\w-]|\.\w)")

    def execute_command(self, command: str, env: dict[str, str] | None = None, timeout: float | None = None) -> str:
        for name in env or {}:
            if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
                raise ValueError(f"{name!r} is not a valid name for an environment variable")
        limits = self._ceilings.limits(timeout or self._timeout, _OUTPUT_BYTES)
        with self._translated():
            try:
                job = self.session.run(shell=command, env=env, parallel=True, merge_stderr=True, keep="ends", limits=limits)
            except errors.OutputLost as lost:
                job = lost.job
        note = {
            "succeeded": "",
            "failed": f"Exit Code: {job.exit_code}",
            "timed_out": f"The command timed out after {limits['timeout_s']:g} seconds. Start long work with & and a log file.",
            "out_of_memory": "The command was killed for memory.",
        }.get(job.status, f"The command was {job.status}.")
        # A program that resolves links prints the working folder, which deer-flow's other tools would refuse.
        output = job.stdout if self._workdir == "/" else self._mention.sub(PREFIX, job.stdout)
        gaps = "The middle of the output was cut." * job.stdout_truncated, "The sandbox lost some of the output." * job.output_lost
        return "\n".join(part for part in (self._notices.about(job), output, *gaps, note) if part) or "(no output)"

    def read_file(self, path: str, start_line: int | None = None, end_line: int | None = None) -> str:
        first = max(start_line or 1, 1)
        lines = None if end_line is None else end_line - first + 1
        if lines is not None and lines < 1:
            return ""
        with self._translated():
            return self.session.files.read_text(self._real(path), first_line=first, lines=lines, max_bytes=MOST_FILE_BYTES)

    def download_file(self, path: str) -> bytes:
        with self._translated():
            allowed = ".." not in path.replace("\\", "/").split("/") and inside(path, PREFIX)
            if not allowed or not inside(real := self.session.files.realpath(self._real(path)), self.session.files.realpath(".")):
                raise PermissionError(f"{path} is not inside {PREFIX}")
            return self.session.files.read_bytes(real, max_bytes=MOST_FILE_BYTES)

    def list_dir(self, path: str, max_depth: int = 2) -> list[str]:
        with self._translated():
            listing = self.session.files.list(self._real(path), depth=max_depth, exclude=_IGNORED, limit=MOST_RESULTS)
        return [self._virtual(entry.path) + "/" * (entry.type == "directory") for entry in listing.files]

    def write_file(self, path: str, content: str, append: bool = False) -> None:
        with self._translated():
            (self.session.files.append if append else self.session.files.write)(self._real(path), content)

    def update_file(self, path: str, content: bytes) -> None:
        with self._translated():
            self.session.files.write(self._real(path), content)

    def glob(self, path: str, pattern: str, *, include_dirs: bool = False, max_results: int = 200) -> tuple[list[str], bool]:
        root = self._real(path)
        with self._translated():
            listing = self.session.files.glob(_anywhere(pattern), root, exclude=_IGNORED, limit=MOST_RESULTS)
        found = [self._virtual(entry.path) for entry in listing.files if include_dirs or entry.type != "directory"]
        return found[:max_results], listing.truncated or len(found) > max_results

    def grep(
        self,
        path: str,
        pattern: str,
        *,
        glob: str | None = None,
        literal: bool = False,
        case_sensitive: bool = False,
        max_results: int = 100,
    ) -> tuple[list[GrepMatch], bool]:
        with self._translated():
            result = self.session.files.grep(
                pattern,
                self._real(path),
                regex=not literal,
                ignore_case=not case_sensitive,
                glob=_anywhere(glob) if glob else None,
                exclude=_IGNORED,
                limit=min(max_results, MOST_RESULTS),
            )
        found = [
            GrepMatch(self._virtual(match.path), match.line, truncate_line(match.text)) for match in result.matches if not match.binary
        ]
        return found, result.truncated

    def _real(self, path: str) -> str:
        clean = absolute(path, PREFIX + "/workspace")
        return absolute(posixpath.relpath(clean, PREFIX), self._workdir) if inside(clean, PREFIX) else clean

    def _virtual(self, path: str) -> str:
        return absolute(posixpath.relpath(path, self._workdir), PREFIX) if inside(path, self._workdir) else path

    @contextmanager
    def _translated(self) -> Iterator[None]:
        """Leaves errors of files as the OSErrors that they are, and makes the rest such as deer-flow shows to the model."""
        try:
            yield
        except errors.SandqError as error:
            self.gone = self.gone or isinstance(error, errors.GoneError)
            if isinstance(error, OSError):
                raise
            raise _Failure(str(error)) from error


class _Failure(SandboxError, OSError):
    """It is an OSError too, since that is all that callers of download_file catch."""


def _anywhere(pattern: str) -> str:
    """deer-flow matches a glob against the end of a path."""
    return pattern if pattern.startswith("**/") else "**/" + pattern
