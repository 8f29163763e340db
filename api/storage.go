package api

import "net/http"

// Codes of what cannot be deleted yet.
const (
	CodeJobNotFinal Code = "job_not_final"
	CodeBatchBusy   Code = "batch_busy"
	CodeBlobInUse   Code = "blob_in_use"
)

// The rules that a refusal names when a tenant is at its share of something. No setting is needed for these.
const (
	RuleStorageShare = "storage_share"
	RuleRecordShare  = "record_share"
	RuleSessionShare = "session_share"
)

// AllTenants asks for the usage of every tenant.
const AllTenants = "*"

// MaxUsageDays bounds the days of one request for usage.
const MaxUsageDays = 366

// PurgeRequest deletes what a tenant has stored, by age.
type PurgeRequest struct {
	OlderThanS *float64 `json:"older_than_s" doc:"Delete what ended, or was last used, at least this many seconds ago. With 0, delete all that no unfinished work needs."`
	Tenant     string   `json:"tenant,omitempty" doc:"Another tenant than the token's. It needs the admin scope."`
}

// Validate returns the first fault.
func (r *PurgeRequest) Validate() *Error {
	const most = 100 * 365 * 24 * 3600
	switch {
	case r.OlderThanS == nil:
		return Invalid("older_than_s", "is missing").Suggest("Give an age in seconds, or 0 to delete all that no unfinished work needs.")
	case *r.OlderThanS < 0 || *r.OlderThanS > most:
		return Invalid("older_than_s", "is %s", number(*r.OlderThanS)).Suggest("Give 0 to %d.", most)
	}
	return nil
}

// Purged counts what a purge has deleted.
type Purged struct {
	Jobs      int64 `json:"jobs" doc:"Jobs that have lost their output and files, apart from the rows of the deleted batches."`
	Batches   int64 `json:"batches"`
	Snapshots int64 `json:"snapshots"`
	Blobs     int64 `json:"blobs"`
}

// Usage is what tenants have used, and what they store now.
type Usage struct {
	Days    []UsageDay      `json:"days" doc:"In order of day and tenant. A day on which a tenant used nothing is left out."`
	Storage []TenantStorage `json:"storage" doc:"By tenant."`
}

// UsageDay is what one tenant used on one day.
type UsageDay struct {
	Day            string  `json:"day" doc:"As YYYY-MM-DD, in UTC."`
	Tenant         string  `json:"tenant"`
	Jobs           int64   `json:"jobs" doc:"Jobs that became final, whatever their status."`
	SlotSeconds    float64 `json:"slot_seconds" doc:"The time for which those held slots, times their number."`
	CPUSeconds     float64 `json:"cpu_seconds" doc:"The CPU time of their programs and builds."`
	SessionSeconds float64 `json:"session_seconds" doc:"The time for which sessions were live, paused and parked ones too."`
	StoredBytes    int64   `json:"stored_bytes" doc:"The most that the tenant stored at once."`
}

// TenantStorage is what a tenant takes of the store now.
type TenantStorage struct {
	Tenant      string `json:"tenant"`
	StoredBytes int64  `json:"stored_bytes" doc:"Its blobs, snapshots, output files, and compressed output and reports."`
	LimitBytes  int64  `json:"limit_bytes" doc:"How much it may store before new work is refused. That is its quota or its share, which shrinks as other tenants store more."`
}

func validateRetention(seconds float64) *Error {
	if seconds != 0 && !(seconds >= 1 && seconds <= maxSeconds) {
		return Invalid("retention_s", "is %s", number(seconds)).Suggest("Give 1 to %d, or leave it out to keep the output for as long as the fleet does.", maxSeconds)
	}
	return nil
}

var storageEntries = []CatalogueEntry{
	{CodeJobNotFinal, http.StatusConflict, false,
		"The job is queued or running, so it has nothing to delete yet.",
		"Wait for the job, or cancel it, and then delete it."},
	{CodeBatchBusy, http.StatusConflict, false,
		"The batch has jobs that are not final.",
		"Wait for the batch, or cancel it, and then delete it. The rows that have ended can be deleted one by one, or purged."},
	{CodeBlobInUse, http.StatusConflict, false,
		"A job needs the blob as an input, or has it as an output file.",
		"Let that job end, or delete it if the blob is its output."},
}
