package api

import "time"

// BatchRequest creates a batch.
type BatchRequest struct {
	ID         string            `json:"id,omitempty" doc:"Idempotency key, per tenant: 1 to 64 of A-Z a-z 0-9 _ -, but not _ alone. Generated when absent."`
	Name       string            `json:"name,omitempty" doc:"Free text, echoed in the batch."`
	Labels     map[string]string `json:"labels,omitempty" doc:"Free pairs, echoed in the batch."`
	Defaults   BatchDefaults     `json:"defaults,omitzero" doc:"What each row takes unless it says otherwise."`
	RetentionS float64           `json:"retention_s,omitzero" doc:"Delete each row's output, case results and output files this many seconds after that row's end, if the fleet and the row keep them longer."`
}

// BatchDefaults are the fields of a job that a batch can give once for all rows.
type BatchDefaults struct {
	Template    string            `json:"template,omitempty"`
	Language    string            `json:"language,omitempty" doc:"For the rows that have code."`
	Env         map[string]string `json:"env,omitempty" doc:"Added to each row's own."`
	Priority    Priority          `json:"priority,omitempty" enum:"high,normal,low" doc:"Default: low."`
	Limits      Limits            `json:"limits,omitzero" doc:"Applied limit by limit."`
	BuildLimits Limits            `json:"build_limits,omitzero" doc:"Applied limit by limit, to the rows that have code."`
}

// Bounds on batches.
const (
	// MaxBatchRows bounds the rows of one request. A batch takes any number of requests.
	MaxBatchRows = 1000
	MaxBatchLine = 1_000_000_000_000
	// MaxDefaultEnvBytes bounds the env of the defaults, of which every row gets a copy.
	MaxDefaultEnvBytes = 16 << 10
)

// BatchRow is one job of a batch.
type BatchRow struct {
	Line int64      `json:"line" doc:"The row's key in its batch, from 1. Sending a line again with the same job changes nothing."`
	Job  JobRequest `json:"job" doc:"It has no id, because that derives from the batch and the line."`
}

// BatchRows adds jobs to an open batch.
type BatchRows struct {
	Rows []BatchRow `json:"rows"`
}

// BatchRetry gives a new job to each row whose job ended lost, error or expired, or
// whose output could not be stored.
type BatchRetry struct {
	Round int `json:"round" doc:"The batch's round plus one. Sending a round again retries no row a second time."`
}

// BatchState is where a batch stands.
type BatchState string

// The states. A retry takes a finished batch back to closed.
const (
	// BatchOpen takes more rows.
	BatchOpen BatchState = "open"
	// BatchClosed takes no more rows, and has jobs that are not final.
	BatchClosed   BatchState = "closed"
	BatchFinished BatchState = "finished"
)

// Batch is many jobs that are submitted, watched and cancelled together.
type Batch struct {
	ID         string            `json:"id"`
	Name       string            `json:"name"`
	Labels     map[string]string `json:"labels"`
	State      BatchState        `json:"state" enum:"open,closed,finished"`
	Canceled   bool              `json:"canceled"`
	Round      int               `json:"round" doc:"How many retries it has had."`
	Rows       int64             `json:"rows"`
	Counts     map[Status]int64  `json:"counts" doc:"Rows by the status of their latest job. It has every status."`
	OutputLost int64             `json:"output_lost" doc:"Rows whose status is a verdict, but whose output sandq could not store. A retry runs them again."`

	RetentionS       float64  `json:"retention_s,omitzero" doc:"As it was created with."`
	ChangedTemplates []string `json:"changed_templates,omitempty" doc:"With check_templates: the templates that differ now, in a setting or in their image, from what its rows were given."`

	CreatedAt     time.Time  `json:"created_at"`
	FinishedAt    *time.Time `json:"finished_at"`
	ExpiresAt     *time.Time `json:"expires_at" doc:"When it is forgotten, with its jobs. Null while any of them is not final."`
	ResultSubject string     `json:"result_subject" doc:"A NATS wildcard for the results of all its jobs."`
}

// Retryable returns how many rows a retry would run again.
func (b *Batch) Retryable() int64 {
	return b.Counts[StatusLost] + b.Counts[StatusError] + b.Counts[StatusExpired] + b.OutputLost
}

// BatchList is one page of a tenant's batches, newest first.
type BatchList struct {
	Batches []Batch `json:"batches"`
	Next    string  `json:"next,omitempty" doc:"The cursor of the next page. Absent on the last."`
}

// BatchResults is one page of a batch's final jobs.
type BatchResults struct {
	Jobs  []Job  `json:"jobs"`
	Next  string `json:"next" doc:"The cursor of the next page."`
	Done  bool   `json:"done" doc:"The batch is finished, and no result follows this page."`
	Batch Batch  `json:"batch" doc:"The batch as it stood when the page was read."`
}

// BatchProblem is a row that would be refused.
type BatchProblem struct {
	Line  int64  `json:"line"`
	Error *Error `json:"error"`
}

// BatchCheck asks whether rows would be accepted, and queues nothing.
type BatchCheck struct {
	Defaults BatchDefaults `json:"defaults,omitzero"`
	Rows     []BatchRow    `json:"rows"`
}

// BatchProblems answers a BatchCheck.
type BatchProblems struct {
	Problems []BatchProblem `json:"problems"`
}
