# Generated from api.Catalogue by: go test ./sdk/python -update
# ruff: noqa: E501
"""One exception for each code of the error catalogue, and the families that they belong to."""

from ._outcome import AuthenticationError as AuthenticationError
from ._outcome import ConflictError as ConflictError
from ._outcome import ForbiddenError as ForbiddenError
from ._outcome import GoneError as GoneError
from ._outcome import JobError as JobError
from ._outcome import JobFailed as JobFailed
from ._outcome import LimitError as LimitError
from ._outcome import NotFoundError as NotFoundError
from ._outcome import OutputLost as OutputLost
from ._outcome import RateError as RateError
from ._outcome import RequestError as RequestError
from ._outcome import SandqError as SandqError
from ._outcome import ServerError as ServerError


class BatchBusy(ConflictError, code="batch_busy"):
    """The batch has jobs that are not final."""


class BatchClosed(ConflictError, code="batch_closed"):
    """The batch is closed and takes no new rows, or is canceled and takes no retry."""


class BatchExpired(GoneError, code="batch_expired"):
    """The batch was deleted or its retention has passed, and its results are gone."""


class BatchNotFound(NotFoundError, code="batch_not_found"):
    """The tenant has no batch with that id."""


class BlobInUse(ConflictError, code="blob_in_use"):
    """A job needs the blob as an input, or has it as an output file."""


class BlobNotFound(NotFoundError, code="blob_not_found"):
    """The tenant has no blob with that digest."""


class CallInterrupted(ServerError, code="call_interrupted"):
    """The connection to the session's worker broke during the call."""


class CapabilityDenied(ForbiddenError, code="capability_denied"):
    """The template does not have the capability in details.capability."""


class CommandDenied(ForbiddenError, code="command_denied"):
    """The template restricts commands, and the job breaks the rule in details.rule."""


class CwdNotFound(JobError, code="cwd_not_found"):
    """The job's cwd is not a folder."""


class DigestMismatch(RequestError, code="digest_mismatch"):
    """The uploaded bytes do not have the digest in the path."""


class DirectoryNotEmpty(ConflictError, OSError, code="directory_not_empty"):
    """The folder has files in it."""


class DiskFull(ConflictError, OSError, code="disk_full"):
    """The files do not fit on the disk of the job or session."""


class FileExists(ConflictError, FileExistsError, code="file_exists"):
    """Something already has that path."""


class FileNotFound(NotFoundError, FileNotFoundError, code="file_not_found"):
    """No file has that path, or matches that glob."""


class FileNotWritten(JobError, code="file_not_written"):
    """An input file could not be written."""


class FileTooLarge(LimitError, OSError, code="file_too_large"):
    """The file has more bytes than the limit allows."""


class FileUnreadable(ConflictError, OSError, code="file_unreadable"):
    """The file could not be reached, for the reason in the message."""


class IDConflict(ConflictError, code="id_conflict"):
    """The id already belongs to a different job or batch, or the line to a different row."""


class ImageInUse(ConflictError, code="image_in_use"):
    """A template starts from the imported image."""


class ImageNotAllowed(ForbiddenError, code="image_not_allowed"):
    """The job's image matches none of the template's images patterns."""


class ImageNotFound(NotFoundError, code="image_not_found"):
    """No image has been imported under that name."""


class ImageUnavailable(JobError, code="image_unavailable"):
    """The image could not be built, pulled or unpacked."""


class InputUnavailable(JobError, code="input_unavailable"):
    """A blob that the job needs could not be read."""


class Internal(ServerError, code="internal"):
    """sandq met a state that it did not expect."""


class InvalidImage(RequestError, code="invalid_image"):
    """The body is not a whole archive of one image."""


class InvalidRequest(RequestError, code="invalid_request"):
    """A field has a value that it cannot take."""


class IsADirectory(ConflictError, IsADirectoryError, code="is_a_directory"):
    """The path names a folder where a file is needed."""


class JobNotFinal(ConflictError, code="job_not_final"):
    """The job is queued or running, so it has nothing to delete yet."""


class JobNotFound(NotFoundError, code="job_not_found"):
    """The tenant has no job with that id."""


class JobNotRunning(ConflictError, code="job_not_running"):
    """The job is not running in a session."""


class KeyConflict(ConflictError, code="key_conflict"):
    """The key belongs to a live session of another template or image, or a fork's key is in use."""


class LimitExceeded(LimitError, code="limit_exceeded"):
    """A value, size or count is above its limit."""


class MalformedJSON(RequestError, code="malformed_json"):
    """The body is not one valid JSON object."""


class MethodNotAllowed(RequestError, code="method_not_allowed"):
    """The route does not take that method."""


class NotADirectory(ConflictError, NotADirectoryError, code="not_a_directory"):
    """The path, or a part of it, is a file where a folder is needed."""


class NotARegularFile(ConflictError, OSError, code="not_a_regular_file"):
    """The path names a pipe, a socket or a device."""


class PathDenied(ForbiddenError, code="path_denied"):
    """The template's path rule in details.rule forbids that use of the path."""


class PermissionDenied(ForbiddenError, PermissionError, code="permission_denied"):
    """The user of the job or session may not do that to the file."""


class PolicyChanged(ConflictError, code="policy_changed"):
    """The session or snapshot was made when its template allowed more than it does now."""


class PortClosed(ServerError, code="port_closed"):
    """Nothing listens on that port inside the session."""


class PortFailed(ServerError, code="port_failed"):
    """The program on that port gave no HTTP reply."""


class PriorityNotAllowed(ForbiddenError, code="priority_not_allowed"):
    """The tenant may not use that priority."""


class QuotaExceeded(RateError, code="quota_exceeded"):
    """The tenant is at the quota that details.rule names. Accepted work goes on."""


class RateLimited(RateError, code="rate_limited"):
    """The tenant has sent more than details.limit requests a second."""


class RequestTooLarge(LimitError, code="request_too_large"):
    """The body is larger than the route allows."""


class RouteNotFound(NotFoundError, code="route_not_found"):
    """No route has that path."""


class RuntimeUnavailable(ServerError, code="runtime_unavailable"):
    """The worker does not have the template's runtime. No other is used in its place."""


class SandboxFailed(JobError, code="sandbox_failed"):
    """No sandbox could be made for the job."""


class SandboxLost(JobError, code="sandbox_lost"):
    """The sandbox, or the memory or disk under it, failed after the job was claimed."""


class ScopeMissing(ForbiddenError, code="scope_missing"):
    """The token lacks the scope that details.scope names."""


class SessionBusy(ConflictError, code="session_busy"):
    """The session has a foreground job, so it cannot pause or hibernate, or it has too many jobs for another."""


class SessionEnded(GoneError, code="session_ended"):
    """The session was deleted, or one of its clocks ended it."""


class SessionHibernated(JobError, code="session_hibernated"):
    """The background job was ended because its session hibernated."""


class SessionLost(GoneError, code="session_lost"):
    """The session's sandbox or worker died."""


class SessionNotFound(NotFoundError, code="session_not_found"):
    """The tenant has no session with that id."""


class SessionsFull(ServerError, code="sessions_full"):
    """No worker has room for another session of the tenant, and no parked one could hibernate to make room."""


class SetupFailed(JobError, code="setup_failed"):
    """The template's setup or python_packages failed, so it runs no job. The message ends with the output."""


class SnapshotNotFound(NotFoundError, code="snapshot_not_found"):
    """The tenant has no snapshot with that id or name."""


class StartExpired(JobError, code="start_expired"):
    """The job did not start within start_within_s."""


class StdinClosed(ConflictError, code="stdin_closed"):
    """The job's stdin is closed."""


class StorageFull(ServerError, code="storage_full"):
    """The tenant has its whole share of the object store or of Redis, and details.rule says which. Without a rule, the whole fleet lacks room. Accepted work is kept."""


class TemplateNotReady(ServerError, code="template_not_ready"):
    """The template's image is still being built."""


class TokenNotFound(NotFoundError, code="token_not_found"):
    """No token has that id."""


class Unauthenticated(AuthenticationError, code="unauthenticated"):
    """The token is missing or not known."""


class Unavailable(ServerError, code="unavailable"):
    """The dispatcher cannot reach Redis, NATS or the S3 store, or is stopping."""


class UnknownCommand(RequestError, code="unknown_command"):
    """The template has no named command of that name."""


class UnknownField(RequestError, code="unknown_field"):
    """The request has a field or query parameter that the route does not take."""


class UnknownLanguage(RequestError, code="unknown_language"):
    """The template does not offer that language."""


class UnknownTemplate(RequestError, code="unknown_template"):
    """No template has that name."""


class UnknownUser(RequestError, code="unknown_user"):
    """The job's user or group is not in the image."""


class UnsafePath(RequestError, PermissionError, code="unsafe_path"):
    """The path leads out of the tree that is being saved, or is in /dev, /proc or /sys."""


class UnsupportedByRuntime(RequestError, code="unsupported_by_runtime"):
    """The template's runtime lacks a feature that the request needs."""


class WorkerLost(JobError, code="worker_lost"):
    """The worker died, was cut off or was stopped after it claimed the job."""


class WorkerNotFound(NotFoundError, code="worker_not_found"):
    """No live worker has that id."""


class WorkerUnreachable(ServerError, code="worker_unreachable"):
    """The session's worker does not answer. It may be restarting, or the session has just left it."""
