"""What sandq replies with. Each reply also has `raw`, the JSON as it came, with any fields that are newer than this package."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, Literal

from ._outcome import Artifact as Artifact
from ._outcome import CaseResult as CaseResult
from ._outcome import Job as Job
from ._outcome import PythonException as PythonException
from ._outcome import SandqError, error_from_json
from ._outcome import Status as Status
from ._outcome import Step as Step
from ._outcome import TestResult as TestResult
from ._outcome import Verdict as Verdict
from ._reply import Reply as Reply
from ._reply import parse_time, read_each_with, read_with

SessionState = Literal["active", "parked", "paused", "hibernated", "ended", "lost"]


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
class Batch(Progress):
    """A batch as it stood at the reply."""

    state: Literal["open", "closed", "finished"]
    name: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    canceled: bool = False
    round: int = 0
    output_lost: int = 0
    changed_templates: list[str] = field(default_factory=list)
    created_at: datetime | None = field(default=None, metadata=read_with(parse_time))
    finished_at: datetime | None = field(default=None, metadata=read_with(parse_time))
    expires_at: datetime | None = field(default=None, metadata=read_with(parse_time))

    @property
    def retryable(self) -> int:
        """How many of its rows a retry would run again."""
        return self.counts.get("lost", 0) + self.counts.get("error", 0) + self.counts.get("expired", 0) + self.output_lost


@dataclass(frozen=True, kw_only=True)
class SessionInfo(Reply):
    """A session as it stood at the reply."""

    id: str
    state: SessionState
    reason: str = ""
    key: str = ""
    created: bool = False
    replaced: str = ""
    restored_from: datetime | None = field(default=None, metadata=read_with(parse_time))
    """If it replaces a lost session: the time of the checkpoint that it started from."""
    checkpoint: str = ""
    """If it is lost: the id of the snapshot that has its last saved files."""
    template: str = ""
    workdir: str = ""
    worker: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)
    saved_at: datetime | None = field(default=None, metadata=read_with(parse_time))
    """The time up to which its files are in the fleet's store."""
    error: SandqError | None = field(default=None, metadata=read_with(error_from_json))
    """Why its last save or wake failed."""
    idle_timeout_s: float = 0
    on_idle: Literal["pause", "hibernate", "kill"] = "pause"
    created_at: datetime | None = field(default=None, metadata=read_with(parse_time))
    idles_at: datetime | None = field(default=None, metadata=read_with(parse_time))
    hibernates_at: datetime | None = field(default=None, metadata=read_with(parse_time))
    expires_at: datetime | None = field(default=None, metadata=read_with(parse_time))
    """When its files are destroyed. Without a `ttl_s`, each use moves this on."""
    ended_at: datetime | None = field(default=None, metadata=read_with(parse_time))
    subject: str = ""
    results_subject: str = ""


@dataclass(frozen=True, kw_only=True)
class Snapshot(Reply):
    """A copy of a session's files. Its name works wherever its id does."""

    id: str
    name: str = ""
    session: str = ""
    template: str = ""
    size: int = 0
    created_at: datetime | None = field(default=None, metadata=read_with(parse_time))
    expires_at: datetime | None = field(default=None, metadata=read_with(parse_time))
    """When it is deleted. None is never."""


@dataclass(frozen=True, kw_only=True)
class Results(Reply):
    """A page of final jobs, in the order in which they ended."""

    jobs: list[Job] = field(default_factory=list, metadata=read_each_with(Job.from_json))
    next: str
    """The cursor after these jobs. It also serves for results that are still to come."""


@dataclass(frozen=True, kw_only=True)
class Template(Reply):
    name: str
    runtime: str = ""
    isolation: str = ""
    languages: list[str] = field(default_factory=list)
    language_commands: dict[str, dict[str, Any]] = field(default_factory=dict)
    capabilities: list[str] = field(default_factory=list)
    commands: list[dict[str, Any]] = field(default_factory=list)
    limits: dict[str, float] = field(default_factory=dict)
    max_limits: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Purged(Reply):
    """How many things of each kind a purge has deleted."""

    jobs: int = 0
    batches: int = 0
    snapshots: int = 0
    blobs: int = 0


@dataclass(frozen=True, kw_only=True)
class UsageDay(Reply):
    """What one tenant used on one day. `stored_bytes` is the most that it stored at once."""

    day: date = field(metadata=read_with(date.fromisoformat))
    tenant: str
    jobs: int = 0
    slot_seconds: float = 0
    cpu_seconds: float = 0
    session_seconds: float = 0
    stored_bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class TenantStorage(Reply):
    """What a tenant stores now, and how much it may."""

    tenant: str
    stored_bytes: int = 0
    limit_bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class Usage(Reply):
    days: list[UsageDay] = field(default_factory=list, metadata=read_each_with(UsageDay.from_json))
    storage: list[TenantStorage] = field(default_factory=list, metadata=read_each_with(TenantStorage.from_json))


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
    modified: datetime | None = field(default=None, metadata=read_with(parse_time))
    target: str | None = None


@dataclass(frozen=True, kw_only=True)
class FileFailure(_AtPath):
    error: SandqError = field(metadata=read_with(error_from_json))


@dataclass(frozen=True, kw_only=True)
class FileList(Reply):
    files: list[FileInfo] = field(default_factory=list, metadata=read_each_with(FileInfo.from_json))
    failed: list[FileFailure] = field(default_factory=list, metadata=read_each_with(FileFailure.from_json))
    truncated: bool = False


@dataclass(frozen=True, kw_only=True)
class GrepMatch(_AtPath):
    line: int = 0
    text: str = ""
    text_truncated: bool = False
    binary: bool = False


@dataclass(frozen=True, kw_only=True)
class GrepResult(Reply):
    matches: list[GrepMatch] = field(default_factory=list, metadata=read_each_with(GrepMatch.from_json))
    failed: list[FileFailure] = field(default_factory=list, metadata=read_each_with(FileFailure.from_json))
    truncated: bool = False
