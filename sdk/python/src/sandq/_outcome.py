"""The families of exceptions, and the way from sandq's error object to one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .models import Job

BY_CODE: dict[str, type[SandqError]] = {}


class SandqError(Exception):
    """A refusal of a request, or the reason why a job has no verdict. What a program did is never one."""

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
        error = cls(f"job {job.id} ran, but sandq lost some of its output", "Do not score it. Run it again, if that is safe.")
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


def from_json(data: Mapping[str, Any], status: int = 0) -> SandqError:
    """Makes the exception for an error object. A code that is newer than this package gets its status's family."""
    code = str(data.get("code", ""))
    kind = BY_CODE.get(code) or family_of(status)
    error = kind(data.get("message", ""), data.get("suggestion", ""), retryable=bool(data.get("retryable")), details=data.get("details"))
    error.code, error.docs = code, data.get("docs", "")
    return error
