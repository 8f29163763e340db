"""How a call ends: with a job, or with an exception.

The two are defined together because each can hold the other, as `Job.error` and `SandqError.job`.
Callers import them from `sandq.models` and `sandq.errors`.
"""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from ._reply import Reply, parse_time, read_each_with, read_with

Status = Literal["queued", "running", "succeeded", "failed", "timed_out", "out_of_memory", "canceled", "expired", "error", "lost"]

Verdict = Literal[
    "accepted", "wrong_answer", "runtime_error", "time_limit", "memory_limit", "output_limit", "build_error", "checker_error"
]

BY_CODE: dict[str, type[SandqError]] = {}


class SandqError(Exception):
    """A refusal of a request, or the reason why a job has no verdict. What a program did is one only with `check`."""

    code: str = ""
    """A stable word from the error catalogue."""
    job: Job | None = None
    """The job that ended with this error, if one did."""

    def __init_subclass__(cls, code: str = "") -> None:
        if code:
            cls.code = code
            BY_CODE[code] = cls

    def __init__(self, message: str, suggestion: str = "", *, retryable: bool = False, details: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.suggestion = suggestion
        self.docs = f"docs/errors.md#{self.code}"
        self.retryable = retryable
        self.details = dict(details or {})

    def __str__(self) -> str:
        return f"{self.message} ({self.code}). {self.suggestion}".rstrip()

    @property
    def field(self) -> str | None:
        """The field of the request that is at fault."""
        return self.details.get("field")

    @property
    def limit(self) -> float | None:
        """The limit that was passed."""
        return self.details.get("limit")

    @property
    def retry_after_s(self) -> float | None:
        """How many seconds to wait before the next try."""
        return self.details.get("retry_after_s")


class RequestError(SandqError):
    """The request is wrong, and would be refused again."""


class LimitError(RequestError):
    """A value, size or count is above `limit`."""


class AuthenticationError(SandqError):
    """The token is missing or not known."""


class ForbiddenError(SandqError):
    """The token, the template's policy or a file's mode does not allow it."""

    @property
    def scope(self) -> str | None:
        """The scope that the token lacks."""
        return self.details.get("scope")

    @property
    def capability(self) -> str | None:
        """The capability that the template lacks."""
        return self.details.get("capability")

    @property
    def rule(self) -> str | None:
        """The rule that refused it."""
        return self.details.get("rule")


class NotFoundError(SandqError):
    """What the request names does not exist."""


class ConflictError(SandqError):
    """What the request names is in a state that does not allow it."""


class GoneError(SandqError):
    """What the request names has ended."""


class RateError(SandqError):
    """The tenant is above a rate or a quota. Try again after `retry_after_s`."""


class JobError(SandqError):
    """A job or session could not start, or sandq lost it. If it is `retryable`, nothing ran."""


class OutputLost(JobError):
    """A job ran, but sandq lost some of its output. `job` has its status, and the output that is left."""

    code = "output_lost"
    job: Job

    @classmethod
    def of(cls, job: Job) -> OutputLost:
        what = "its output was deleted" if job.output_deleted else "sandq lost some of its output"
        error = cls(f"job {job.id} ran, but {what}", "Do not score it. Run it again, if that is safe.")
        error.job, error.docs = job, "docs/python-sdk.md#errors"
        return error


class JobFailed(SandqError):
    """With `check`: a job did not succeed. `job` says how it ended."""

    code = "job_failed"
    job: Job

    @classmethod
    def of(cls, job: Job) -> JobFailed:
        failed_build = job.build if job.build and job.build.status != "succeeded" else None
        step = job.first_bad_case or failed_build or job
        how = f"the verdict {job.verdict}" if job.verdict else f"the status {job.status} and the exit code {job.exit_code}"
        cause = (job.first_bad_case.message if job.first_bad_case else job.message) or step.stderr[-500:].strip()
        error = cls(f"job {job.id} ended with {how}" + (f": {cause}" if cause else ""), "Its result is in this error's job.")
        error.job, error.docs = job, "docs/python-sdk.md#errors"
        return error


class ServerError(SandqError):
    """sandq, or the way to it, failed."""


_FAMILIES: dict[int, type[SandqError]] = {
    0: JobError,
    401: AuthenticationError,
    403: ForbiddenError,
    404: NotFoundError,
    409: ConflictError,
    410: GoneError,
    413: LimitError,
    424: JobError,
    429: RateError,
    501: RequestError,
}


def family_of(status: int) -> type[SandqError]:
    """Returns the family of an error with that HTTP status, which is 0 inside a job."""
    return _FAMILIES.get(status, ServerError if status >= 500 else RequestError)


def error_from_json(data: Mapping[str, Any], status: int = 0) -> SandqError:
    """Makes the exception for an error object. A code that is newer than this package gets its status's family."""
    code = str(data.get("code", ""))
    kind = BY_CODE.get(code) or family_of(status)
    error = kind(data.get("message", ""), data.get("suggestion", ""), retryable=bool(data.get("retryable")), details=data.get("details"))
    error.code, error.docs = code, data.get("docs", "")
    return error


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
    verdict: Verdict | None = None
    score: float | None = None
    message: str = ""
    returned: Any = None
    """The value of a `call`. It is also None if that was too large to keep."""


@dataclass(frozen=True, kw_only=True)
class TestResult(Reply):
    """The outcome of one of pytest's tests."""

    __test__ = False  # pytest would take it for a class of tests

    name: str
    passed: bool = False
    outcome: str = ""
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class Artifact(Reply):
    """A file that a job's `outputs` matched, or why it was not collected. `Client.read_blob` returns its content."""

    blob: str = ""
    size: int = 0
    mode: str = ""
    error: SandqError | None = field(default=None, metadata=read_with(error_from_json))


def _read_outputs(outputs: Mapping[str, Any]) -> dict[str, Artifact]:
    return {path: Artifact.from_json(artifact) for path, artifact in outputs.items()}


def _read_figure(figure: Mapping[str, Any]) -> bytes:
    return base64.b64decode(figure["png"])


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
    parallel: bool = False
    batch: str | None = None
    line: int | None = None
    retry_of: str | None = None
    waiting: str | None = None
    error: SandqError | None = field(default=None, metadata=read_with(error_from_json))
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    output_lost: bool = False
    output_deleted: bool = False
    outputs: dict[str, Artifact] = field(default_factory=dict, metadata=read_with(_read_outputs))
    build: Step | None = field(default=None, metadata=read_with(Step.from_json))
    cases: list[CaseResult] = field(default_factory=list, metadata=read_each_with(CaseResult.from_json))
    passed: bool | None = None
    cases_passed: int | None = None
    cases_total: int | None = None
    verdict: Verdict | None = None
    score: float | None = None
    """From 0 to 1. It is None unless the job was judged, and after a `checker_error`."""
    message: str = ""
    tests: list[TestResult] = field(default_factory=list, metadata=read_each_with(TestResult.from_json))
    value: str | None = None
    result: Any = None
    exception: PythonException | None = field(default=None, metadata=read_with(PythonException.from_json))
    figures: list[bytes] = field(default_factory=list, repr=False, metadata=read_each_with(_read_figure))
    state_reset: bool = False
    """Earlier Python variables are gone. On the first job after a wake or a restore, earlier processes are gone too."""
    warm: bool = False
    runtime: str = ""
    isolation: str = ""
    attempts: int = 0
    worker: str = ""
    image_digest: str = ""
    queue_ms: float = 0
    created_at: datetime | None = field(default=None, metadata=read_with(parse_time))
    finished_at: datetime | None = field(default=None, metadata=read_with(parse_time))
    result_subject: str = ""

    @property
    def final(self) -> bool:
        """Whether the status will never change again."""
        return self.status not in ("queued", "running")

    @property
    def has_verdict(self) -> bool:
        """Whether the status says what the program did, good or bad, and sandq lost none of its output. Score no other job."""
        return self.status in ("succeeded", "failed", "timed_out", "out_of_memory") and not self.output_lost

    @property
    def first_bad_case(self) -> CaseResult | None:
        """The case that gave the job its verdict, if one did not pass."""
        return next((case for case in self.cases if not case.passed), None)

    def check(self) -> Job:
        """Like `raise_for_error`, but also raises `JobFailed` unless the job has succeeded."""
        if self.raise_for_error().status != "succeeded":
            raise JobFailed.of(self)
        return self

    def raise_for_error(self) -> Job:
        """Raises an error if sandq could not start the job, lost it or lost some of its output, and otherwise returns the job."""
        if self.error is not None:
            self.error.job = self
            raise self.error
        if self.output_lost:
            raise OutputLost.of(self)
        return self
