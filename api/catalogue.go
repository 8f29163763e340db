package api

import (
	"net/http"
	"slices"
)

// Code is the stable name of a kind of error.
type Code string

// Codes of refused requests.
const (
	CodeMalformedJSON    Code = "malformed_json"
	CodeUnknownField     Code = "unknown_field"
	CodeInvalidRequest   Code = "invalid_request"
	CodeLimitExceeded    Code = "limit_exceeded"
	CodeRequestTooLarge  Code = "request_too_large"
	CodeUnknownTemplate  Code = "unknown_template"
	CodeUnknownLanguage  Code = "unknown_language"
	CodeImageNotAllowed  Code = "image_not_allowed"
	CodeDigestMismatch   Code = "digest_mismatch"
	CodeUnauthenticated  Code = "unauthenticated"
	CodeJobNotFound      Code = "job_not_found"
	CodeBatchNotFound    Code = "batch_not_found"
	CodeBatchClosed      Code = "batch_closed"
	CodeBatchExpired     Code = "batch_expired"
	CodeSessionNotFound  Code = "session_not_found"
	CodeSessionEnded     Code = "session_ended"
	CodeSessionLost      Code = "session_lost"
	CodeSessionBusy      Code = "session_busy"
	CodeKeyConflict      Code = "key_conflict"
	CodeSessionsFull     Code = "sessions_full"
	CodeSnapshotNotFound Code = "snapshot_not_found"
	CodeJobNotRunning    Code = "job_not_running"
	CodeBlobNotFound     Code = "blob_not_found"
	CodeRouteNotFound    Code = "route_not_found"
	CodeMethodNotAllowed Code = "method_not_allowed"
	CodeIDConflict       Code = "id_conflict"
	CodeTemplateNotReady Code = "template_not_ready"
	CodeStorageFull      Code = "storage_full"
	CodeUnavailable      Code = "unavailable"
	CodeInternal         Code = "internal"
)

// Codes of jobs that have no verdict, and of sessions that could not start.
const (
	CodeImageUnavailable  Code = "image_unavailable"
	CodeInputUnavailable  Code = "input_unavailable"
	CodeCwdNotFound       Code = "cwd_not_found"
	CodeUnknownUser       Code = "unknown_user"
	CodeFileNotWritten    Code = "file_not_written"
	CodeSandboxFailed     Code = "sandbox_failed"
	CodeStartExpired      Code = "start_expired"
	CodeSessionHibernated Code = "session_hibernated"
	CodeWorkerLost        Code = "worker_lost"
	CodeSandboxLost       Code = "sandbox_lost"
)

// CatalogueEntry explains one code.
type CatalogueEntry struct {
	Code Code
	// HTTPStatus is 0 for a code that appears only inside jobs.
	HTTPStatus int
	Retryable  bool
	Meaning    string
	Suggestion string
}

const checkEffects = "The job may have run. Check its effects before you submit it again, or mark such jobs idempotent."

var catalogue = slices.Concat(coreEntries, fileEntries, liveEntries, fleetEntries, imageEntries, policyEntries, runtimeEntries, tenantEntries, storageEntries)

var coreEntries = []CatalogueEntry{
	{CodeMalformedJSON, http.StatusBadRequest, false,
		"The body is not one valid JSON object.",
		"Send one JSON object in UTF-8. Put binary data in the base64 fields."},
	{CodeUnknownField, http.StatusBadRequest, false,
		"The request has a field or query parameter that the route does not take.",
		"Remove it or correct its spelling. /openapi.json lists every field."},
	{CodeInvalidRequest, http.StatusBadRequest, false,
		"A field has a value that it cannot take.",
		"Correct the field that details.field names."},
	{CodeLimitExceeded, http.StatusBadRequest, false,
		"A value, size or count is above its limit.",
		"Stay at or below details.limit."},
	{CodeRequestTooLarge, http.StatusRequestEntityTooLarge, false,
		"The body is larger than the route allows.",
		"Upload large files and stdin with PUT /v1/blobs/{digest}, and name the digests in the job."},
	{CodeUnknownTemplate, http.StatusBadRequest, false,
		"No template has that name.",
		"Use a name from GET /v1/templates."},
	{CodeUnknownLanguage, http.StatusBadRequest, false,
		"The template does not offer that language.",
		"Use one of the template's languages, from GET /v1/templates."},
	{CodeImageNotAllowed, http.StatusForbidden, false,
		"The job's image matches none of the template's images patterns.",
		"Leave image out, or have the operator add a pattern to the template's images."},
	{CodeDigestMismatch, http.StatusBadRequest, false,
		"The uploaded bytes do not have the digest in the path.",
		"Name the blob by the SHA-256 of its exact bytes, and upload it again."},
	{CodeUnauthenticated, http.StatusUnauthorized, false,
		"The token is missing or not known.",
		"Send the header \"Authorization: Bearer TOKEN\". The CLI and the clients read SANDQ_TOKEN."},
	{CodeJobNotFound, http.StatusNotFound, false,
		"The tenant has no job with that id.",
		"Check the id. A job is forgotten once its retention has passed."},
	{CodeBatchNotFound, http.StatusNotFound, false,
		"The tenant has no batch with that id.",
		"Check the id, or create the batch with POST /v1/batches."},
	{CodeBatchClosed, http.StatusConflict, false,
		"The batch is closed and takes no new rows, or is canceled and takes no retry.",
		"Put the rows in a new batch."},
	{CodeBatchExpired, http.StatusGone, false,
		"The batch was deleted or its retention has passed, and its results are gone.",
		"Its rows may have run. To run them again, use a new batch id."},
	{CodeSessionNotFound, http.StatusNotFound, false,
		"The tenant has no session with that id.",
		"Give the id, not the key. A session is forgotten once the retention after its end has passed."},
	{CodeSessionEnded, http.StatusGone, false,
		"The session was deleted, or one of its clocks ended it.",
		"Acquire a new session. It has none of this one's files or processes."},
	{CodeSessionLost, http.StatusGone, false,
		"The session's sandbox or worker died.",
		"Acquire its key again, or start from the snapshot in its checkpoint. Check what came after that checkpoint."},
	{CodeSessionBusy, http.StatusConflict, false,
		"The session has a foreground job, so it cannot pause or hibernate, or it has too many jobs for another.",
		"Wait for its jobs, or cancel them."},
	{CodeKeyConflict, http.StatusConflict, false,
		"The key belongs to a live session of another template or image, or a fork's key is in use.",
		"Use another key, or delete the session that has it."},
	{CodeSessionsFull, http.StatusServiceUnavailable, true,
		"No worker has room for another session of the tenant, and no parked one could hibernate to make room.",
		"Release, hibernate or delete sessions that are not needed, or send the request again later. The operator can add workers."},
	{CodeSnapshotNotFound, http.StatusNotFound, false,
		"The tenant has no snapshot with that id or name.",
		"Look in GET /v1/snapshots. A snapshot is deleted at its expires_at."},
	{CodeJobNotRunning, http.StatusConflict, false,
		"The job is not running in a session.",
		"Use a job of a session, once its status is running."},
	{CodeBlobNotFound, http.StatusNotFound, false,
		"The tenant has no blob with that digest.",
		"Upload it with PUT /v1/blobs/{digest}."},
	{CodeRouteNotFound, http.StatusNotFound, false,
		"No route has that path.",
		"/openapi.json lists every route."},
	{CodeMethodNotAllowed, http.StatusMethodNotAllowed, false,
		"The route does not take that method.",
		"Use a method from the Allow header."},
	{CodeIDConflict, http.StatusConflict, false,
		"The id already belongs to a different job or batch, or the line to a different row.",
		"Use a new id, or send the first job unchanged to get its result."},
	{CodeTemplateNotReady, http.StatusServiceUnavailable, true,
		"The template's image is still being built.",
		"Send the request again in a few seconds."},
	{CodeStorageFull, http.StatusServiceUnavailable, true,
		"The tenant has its whole share of the object store or of Redis, and details.rule says which. Without a rule, the whole fleet lacks room. Accepted work is kept.",
		"Delete what is no longer needed, or send the request again later. The operator can add room or shorten the retention."},
	{CodeUnavailable, http.StatusServiceUnavailable, true,
		"The dispatcher cannot reach Redis, NATS or the S3 store, or is stopping.",
		"Send the request again, with the same job id: it will not run twice."},
	{CodeInternal, http.StatusInternalServerError, false,
		"sandq met a state that it did not expect.",
		"Ask the operator to read the dispatcher's log."},

	{CodeImageUnavailable, http.StatusFailedDependency, true,
		"The image could not be built, pulled or unpacked.",
		"Check the image's name, the registry's credentials and the package list."},
	{CodeInputUnavailable, http.StatusFailedDependency, true,
		"A blob that the job needs could not be read.",
		"Upload the blob again, and submit the job under a new id."},
	{CodeCwdNotFound, http.StatusFailedDependency, true,
		"The job's cwd is not a folder.",
		"Name a folder that is in the image, or that one of the job's files creates."},
	{CodeUnknownUser, http.StatusBadRequest, true,
		"The job's user or group is not in the image.",
		"Use a name from the image's /etc/passwd and /etc/group, or a number."},
	{CodeFileNotWritten, http.StatusFailedDependency, true,
		"An input file could not be written.",
		"Choose a path where a regular file can go, and a disk_mb that holds all the files."},
	{CodeSandboxFailed, http.StatusFailedDependency, true,
		"No sandbox could be made for the job.",
		"Submit it again under a new id. The operator can run \"sandq doctor\" on the worker."},
	{CodeStartExpired, 0, true,
		"The job did not start within start_within_s.",
		"Submit it again under a new id with more time, or add workers."},
	{CodeSessionHibernated, 0, false,
		"The background job was ended because its session hibernated.",
		"Start it again. The session has kept its files."},
	{CodeWorkerLost, 0, false,
		"The worker died, was cut off or was stopped after it claimed the job.",
		checkEffects},
	{CodeSandboxLost, 0, false,
		"The sandbox, or the memory or disk under it, failed after the job was claimed.",
		checkEffects},
}

// Catalogue returns every code with its explanation.
func Catalogue() []CatalogueEntry { return slices.Clone(catalogue) }

func lookup(code Code) CatalogueEntry {
	for _, entry := range catalogue {
		if entry.Code == code {
			return entry
		}
	}
	return CatalogueEntry{Code: code}
}
