"""What sandq replies with. Each reply also has `raw`, the JSON as it came, with any fields that are newer than this package."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal, TypeVar

from . import _errors
from .errors import SandqError

Status = Literal["queued", "running", "succeeded", "failed", "timed_out", "out_of_memory", "canceled", "expired", "error", "lost"]
_R = TypeVar("_R", bound="Reply")


def _via(convert: Callable[[Any], Any]) -> dict[str, Any]:
    return {"convert": convert}


def _each(convert: Callable[[Any], Any]) -> dict[str, Any]:
    return _via(lambda items: [convert(item) for item in items])


def _time(text: str) -> datetime:
    # Before Python 3.11, fromisoformat takes neither Z nor nine digits.
    text = text.replace("Z", "+00:00")
    whole, fraction, zone = text[:19], text[20:-6], text[-6:]
    return datetime.fromisoformat(f"{whole}.{fraction[:6]:0<6}{zone}").astimezone(timezone.utc)


@dataclass(frozen=True, kw_only=True)
class Reply:
    raw: Mapping[str, Any] = field(repr=False, compare=False)

    @classmethod
    def from_json(cls: type[_R], data: Mapping[str, Any]) -> _R:
        """Reads the fields that it knows. One that is absent or null takes its default."""
        values = {
            f.name: f.metadata["convert"](data[f.name]) if f.metadata else data[f.name]
            for f in dataclasses.fields(cls)
            if data.get(f.name) is not None
        }
        for name in ("path", "target"):
            if name in values and data.get(name + "_base64"):
                values[name] = base64.b64decode(data[name + "_base64"]).decode(errors="surrogateescape")
        return cls(**values | {"raw": data})

    def _exact(self, name: str) -> bytes:
        encoded = self.raw.get(name + "_base64")
        return base64.b64decode(encoded) if encoded else str(self.raw.get(name, "")).encode()


@dataclass(frozen=True, kw_only=True)
class Step(Reply):
    """The outcome of a program, or of a job's build."""

    status: Status
    exit_code: int | None = None
    signal: int | None = None
    stdout: str = ""
    stderr: str = ""
    stdout_truncated: bool = False
    stderr_truncated: bool = False
    run_ms: float = 0
    cpu_ms: float = 0
    peak_memory_bytes: int = 0

    @property
    def raw_stdout(self) -> bytes:
        """The exact bytes. In `stdout`, those that are not UTF-8 appear as U+FFFD."""
        return self._exact("stdout")

    @property
    def raw_stderr(self) -> bytes:
        return self._exact("stderr")


@dataclass(frozen=True, kw_only=True)
class CaseResult(Step):
    name: str = ""
    passed: bool = False


@dataclass(frozen=True, kw_only=True)
class Artifact(Reply):
    """A file that a job's `outputs` matched, or why it was not collected. `Client.read_blob` returns its content."""

    blob: str = ""
    size: int = 0
    mode: str = ""
    error: SandqError | None = field(default=None, metadata=_via(_errors.from_json))


@dataclass(frozen=True, kw_only=True)
class PythonException(Reply):
    """What ended the code of a session's Python job."""

    type: str
    message: str = ""
    traceback: str = ""


@dataclass(frozen=True, kw_only=True)
class Job(Step):
    """A job as it stood at the reply. Its output is filled once it is final."""

    id: str
    name: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    template: str = ""
    session: str | None = None
    background: bool = False
    batch: str | None = None
    line: int | None = None
    retry_of: str | None = None
    waiting: str | None = None
    error: SandqError | None = field(default=None, metadata=_via(_errors.from_json))
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    output_lost: bool = False
    outputs: dict[str, Artifact] = field(default_factory=dict, metadata=_via(lambda o: {p: Artifact.from_json(a) for p, a in o.items()}))
    build: Step | None = field(default=None, metadata=_via(Step.from_json))
    cases: list[CaseResult] = field(default_factory=list, metadata=_each(CaseResult.from_json))
    passed: bool | None = None
    cases_passed: int | None = None
    value: str | None = None
    result: Any = None
    exception: PythonException | None = field(default=None, metadata=_via(PythonException.from_json))
    figures: list[bytes] = field(default_factory=list, repr=False, metadata=_each(lambda figure: base64.b64decode(figure["png"])))
    state_reset: bool = False
    warm: bool = False
    runtime: str = ""
    isolation: str = ""
    attempts: int = 0
    worker: str = ""
    image_digest: str = ""
    queue_ms: float = 0
    created_at: datetime | None = field(default=None, metadata=_via(_time))
    finished_at: datetime | None = field(default=None, metadata=_via(_time))
    result_subject: str = ""

    @property
    def final(self) -> bool:
        """Whether the status will never change again."""
        return self.status not in ("queued", "running")

    @property
    def has_verdict(self) -> bool:
        """Whether the status says what the program did, good or bad, and sandq lost none of its output. Score no other job."""
        return self.status in ("succeeded", "failed", "timed_out", "out_of_memory") and not self.output_lost

    def raise_for_error(self) -> Job:
        """Raises an error if sandq could not start the job, lost it or lost some of its output, and otherwise returns the job."""
        if self.error is not None:
            self.error.job = self
            raise self.error
        if self.output_lost:
            raise _errors.OutputLost.of(self)
        return self


@dataclass(frozen=True, kw_only=True)
class Output(Reply):
    """A piece of a job's output. When an idempotent job is tried again, a higher `attempt` starts again at offset 0."""

    stream: Literal["stdout", "stderr"]
    data: str = ""
    offset: int = 0
    attempt: int = 1

    @property
    def raw_data(self) -> bytes:
        return self._exact("data")


@dataclass(frozen=True, kw_only=True)
class Progress(Reply):
    """Where a batch stands."""

    id: str
    rows: int = 0
    counts: dict[Status, int] = field(default_factory=dict)

    @property
    def done(self) -> int:
        """How many of its rows are final."""
        return self.rows - self.counts.get("queued", 0) - self.counts.get("running", 0)


@dataclass(frozen=True, kw_only=True)
class SessionInfo(Reply):
    """A session as it stood at the reply."""

    id: str
    state: Literal["active", "parked", "paused", "ended", "lost"]
    reason: str = ""
    key: str = ""
    created: bool = False
    replaced: str = ""
    template: str = ""
    workdir: str = ""
    worker: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)
    expires_at: datetime | None = field(default=None, metadata=_via(_time))


@dataclass(frozen=True, kw_only=True)
class Template(Reply):
    name: str
    runtime: str = ""
    isolation: str = ""
    languages: list[str] = field(default_factory=list)
    capabilities: list[str] = field(default_factory=list)
    commands: list[dict[str, Any]] = field(default_factory=list)
    limits: dict[str, float] = field(default_factory=dict)
    max_limits: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class _AtPath(Reply):
    path: str
    """Bytes that are not UTF-8 are escaped as `os.fsdecode` does, so it can go into another file call."""


@dataclass(frozen=True, kw_only=True)
class FileInfo(_AtPath):
    type: Literal["file", "directory", "symlink", "other"]
    size: int = 0
    mode: str = ""
    uid: int = 0
    gid: int = 0
    modified: datetime | None = field(default=None, metadata=_via(_time))
    target: str | None = None


@dataclass(frozen=True, kw_only=True)
class FileFailure(_AtPath):
    error: SandqError = field(metadata=_via(_errors.from_json))


@dataclass(frozen=True, kw_only=True)
class FileList(Reply):
    files: list[FileInfo] = field(default_factory=list, metadata=_each(FileInfo.from_json))
    failed: list[FileFailure] = field(default_factory=list, metadata=_each(FileFailure.from_json))
    truncated: bool = False


@dataclass(frozen=True, kw_only=True)
class GrepMatch(_AtPath):
    line: int = 0
    text: str = ""
    text_truncated: bool = False
    binary: bool = False


@dataclass(frozen=True, kw_only=True)
class GrepResult(Reply):
    matches: list[GrepMatch] = field(default_factory=list, metadata=_each(GrepMatch.from_json))
    failed: list[FileFailure] = field(default_factory=list, metadata=_each(FileFailure.from_json))
    truncated: bool = False
