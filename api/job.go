package api

import (
	"time"
	"unicode/utf8"
)

// Status is where a job stands.
type Status string

// The statuses. All but the first two are final.
const (
	StatusQueued      Status = "queued"
	StatusRunning     Status = "running"
	StatusSucceeded   Status = "succeeded"
	StatusFailed      Status = "failed"
	StatusTimedOut    Status = "timed_out"
	StatusOutOfMemory Status = "out_of_memory"
	StatusCanceled    Status = "canceled"
	StatusExpired     Status = "expired"
	StatusError       Status = "error"
	StatusLost        Status = "lost"
)

// Statuses lists every status.
func Statuses() []Status {
	return []Status{
		StatusQueued, StatusRunning, StatusSucceeded, StatusFailed, StatusTimedOut,
		StatusOutOfMemory, StatusCanceled, StatusExpired, StatusError, StatusLost,
	}
}

// Final reports whether the status will never change again.
func (s Status) Final() bool {
	return s != StatusQueued && s != StatusRunning && s != ""
}

// Verdict reports whether the status says what the program did, good or bad,
// as opposed to what happened around it. Before you score a job, ask [JobInfo.HasVerdict].
func (s Status) Verdict() bool {
	return s == StatusSucceeded || s == StatusFailed || s == StatusTimedOut || s == StatusOutOfMemory
}

// JobInfo is all of a job but its stdout and stderr.
type JobInfo struct {
	ID         string            `json:"id"`
	Name       string            `json:"name"`
	Labels     map[string]string `json:"labels"`
	Template   string            `json:"template"`
	Session    string            `json:"session,omitempty" doc:"The id of its session, if it has one."`
	Background bool              `json:"background,omitzero"`
	Parallel   bool              `json:"parallel,omitzero"`
	Batch      string            `json:"batch,omitempty" doc:"The id of its batch, if it is in one."`
	Line       int64             `json:"line,omitempty" doc:"Its row in that batch."`
	RetryOf    string            `json:"retry_of,omitempty" doc:"The id of the row's earlier job, which this one replaces."`
	Status     Status            `json:"status" enum:"queued,running,succeeded,failed,timed_out,out_of_memory,canceled,expired,error,lost"`
	Waiting    string            `json:"waiting,omitempty" doc:"Why a queued job cannot start, when the cause is not just a busy fleet, or why a job that has ended cannot store its output."`
	ExitCode   *int              `json:"exit_code" doc:"Null unless a process ended. 128+n after signal n."`
	Signal     *int              `json:"signal" doc:"The number of the signal that ended the process, else null."`

	Verdict     Verdict  `json:"verdict,omitempty" enum:"accepted,wrong_answer,runtime_error,time_limit,memory_limit,output_limit,build_error,checker_error" doc:"Present once a job with cases or tests has been judged. It is that of the first case that did not pass."`
	Passed      *bool    `json:"passed,omitempty" doc:"Whether the verdict is accepted. Present with it."`
	CasesPassed *int     `json:"cases_passed,omitempty" doc:"How many cases, or tests that must pass, have passed. Present with passed."`
	CasesTotal  *int     `json:"cases_total,omitempty" doc:"How many the job has, whether they ran or not. Present with passed."`
	Score       *float64 `json:"score,omitempty" doc:"The mean of their scores, from 0 to 1. One that did not run counts as 0. Absent after any checker_error."`
	Report

	StdoutBytes     int64 `json:"stdout_bytes" doc:"Bytes of stdout kept."`
	StderrBytes     int64 `json:"stderr_bytes" doc:"Bytes of stderr kept."`
	StdoutTruncated bool  `json:"stdout_truncated" doc:"The program wrote more than output_bytes to stdout."`
	StderrTruncated bool  `json:"stderr_truncated" doc:"The program wrote more than output_bytes to stderr."`
	OutputLost      bool  `json:"output_lost" doc:"Output that was within the limit is missing: sandq failed to keep it, or it was deleted."`
	OutputDeleted   bool  `json:"output_deleted,omitzero" doc:"Its output, case results and output files were deleted, on request or after its retention_s."`

	Attempts        int        `json:"attempts" doc:"How many times the job may have been started."`
	Worker          string     `json:"worker"`
	Runtime         string     `json:"runtime" doc:"Its template's runtime. No other is ever used in its place."`
	Isolation       Isolation  `json:"isolation" enum:"sandbox,none" doc:"With none, it is an ordinary process of its worker's machine, and most limits do not hold."`
	Warm            bool       `json:"warm" doc:"Its program ran as a fork of a warm Python interpreter."`
	ImageDigest     string     `json:"image_digest"`
	CreatedAt       time.Time  `json:"created_at"`
	FinishedAt      *time.Time `json:"finished_at"`
	QueueMS         float64    `json:"queue_ms" doc:"From acceptance to the last start, or to the end of a job that never started."`
	RunMS           float64    `json:"run_ms" doc:"Wall time of the process."`
	CPUMS           float64    `json:"cpu_ms" doc:"CPU time of all its processes."`
	PeakMemoryBytes int64      `json:"peak_memory_bytes" doc:"Peak memory of all its processes, with the file cache that they filled."`
	ResultSubject   string     `json:"result_subject" doc:"The NATS subject of the result."`
	Error           *Error     `json:"error" doc:"Why the status is error, expired or lost, else null."`
}

// HasVerdict reports whether sandq has done its part: the job's status says what the program
// did, and none of its output is lost. A job whose checker failed still has no Score.
func (j *JobInfo) HasVerdict() bool { return j.Status.Verdict() && !j.OutputLost }

// Job is a job as the HTTP API returns it. The output fields are filled once
// the job is final.
type Job struct {
	JobInfo
	Stdout       string `json:"stdout" doc:"All kept stdout. Bytes that are not UTF-8 appear as U+FFFD."`
	Stderr       string `json:"stderr" doc:"All kept stderr. Bytes that are not UTF-8 appear as U+FFFD."`
	StdoutBase64 []byte `json:"stdout_base64,omitempty" doc:"The exact stdout, present when it is not UTF-8."`
	StderrBase64 []byte `json:"stderr_base64,omitempty" doc:"The exact stderr, present when it is not UTF-8."`
}

// SetOutput fills the output fields from the exact bytes.
func (j *Job) SetOutput(stdout, stderr []byte) {
	j.Stdout, j.StdoutBase64 = textAndBytes(stdout)
	j.Stderr, j.StderrBase64 = textAndBytes(stderr)
}

// RawStdout returns the exact bytes of the kept stdout.
func (j *Job) RawStdout() []byte { return exact(j.Stdout, j.StdoutBase64) }

// RawStderr returns the exact bytes of the kept stderr.
func (j *Job) RawStderr() []byte { return exact(j.Stderr, j.StderrBase64) }

// JobList is one page of a tenant's jobs, newest first.
type JobList struct {
	Jobs []JobInfo `json:"jobs"`
	Next string    `json:"next,omitempty" doc:"The cursor of the next page. Absent on the last."`
}

// Results is one page of final jobs, in the order in which they ended.
type Results struct {
	Jobs []Job  `json:"jobs"`
	Next string `json:"next" doc:"The cursor after these jobs. It also serves for results that are still to come."`
}

// Stream names one of a job's two output streams.
type Stream string

// The streams.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// OutputEvent is the body of a server-sent "output" event.
type OutputEvent struct {
	Attempt    int    `json:"attempt"`
	Stream     Stream `json:"stream" enum:"stdout,stderr"`
	Offset     int64  `json:"offset" doc:"Where the piece starts in its stream, in bytes."`
	Data       string `json:"data" doc:"The piece. Bytes that are not UTF-8 appear as U+FFFD."`
	DataBase64 []byte `json:"data_base64,omitempty" doc:"The exact piece, present when it is not UTF-8."`
}

// SetData fills the data fields from the exact bytes.
func (e *OutputEvent) SetData(data []byte) { e.Data, e.DataBase64 = textAndBytes(data) }

// Raw returns the exact bytes of the piece.
func (e *OutputEvent) Raw() []byte { return exact(e.Data, e.DataBase64) }

func textAndBytes(data []byte) (string, []byte) {
	if utf8.Valid(data) {
		return string(data), nil
	}
	text := make([]byte, 0, len(data))
	for _, r := range string(data) {
		text = utf8.AppendRune(text, r)
	}
	return string(text), data
}

func exact(text string, data []byte) []byte {
	if data != nil {
		return data
	}
	return []byte(text)
}
