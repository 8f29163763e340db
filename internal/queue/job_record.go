package queue

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
)

// Ref names a job.
type Ref struct{ Tenant, ID string }

func (r Ref) String() string { return r.Tenant + ":" + r.ID }

func (r Ref) key() string { return keys.Job(r.String()) }

// ParseRef is the inverse of Ref.String.
func ParseRef(s string) Ref {
	tenant, id, _ := strings.Cut(s, ":")
	return Ref{Tenant: tenant, ID: id}
}

func parseRefs(names []string) (refs []Ref) {
	for _, name := range names {
		refs = append(refs, ParseRef(name))
	}
	return refs
}

func refsOf(tenant string, ids []string) []Ref {
	refs := make([]Ref, len(ids))
	for i, id := range ids {
		refs[i] = Ref{Tenant: tenant, ID: id}
	}
	return refs
}

// Head is what a job echoes. It never changes.
type Head struct {
	Name     string            `json:"name,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	Template string            `json:"template"`
	// Runtime is empty for runc.
	Runtime string `json:"runtime,omitempty"`
	// Trace is the W3C traceparent of the submission.
	Trace string `json:"trace,omitempty"`
}

// meta is the part of a job that scripts read and write.
type meta struct {
	V           int        `json:"v"`
	Fingerprint string     `json:"fingerprint"`
	Lane        string     `json:"lane"`
	Revision    string     `json:"revision,omitempty"`
	Flow        string     `json:"flow"`
	Idempotent  bool       `json:"idempotent,omitempty"`
	Within      int64      `json:"within,omitempty"`
	Retention   int64      `json:"retention,omitempty"`
	Session     string     `json:"session,omitempty"`
	Background  bool       `json:"background,omitempty"`
	Parallel    bool       `json:"parallel,omitempty"`
	StateReset  bool       `json:"state_reset,omitempty"`
	Group       string     `json:"group,omitempty"`
	Batch       string     `json:"batch,omitempty"`
	Line        int64      `json:"line,omitempty"`
	Retry       int        `json:"retry,omitempty"`
	Status      api.Status `json:"status,omitempty"`
	Attempts    int        `json:"attempts,omitempty"`
	Token       string     `json:"token,omitempty"`
	Worker      string     `json:"worker,omitempty"`
	Created     int64      `json:"created,omitempty"`
	Started     int64      `json:"started,omitempty"`
	Finished    int64      `json:"finished,omitempty"`
	Code        api.Code   `json:"code,omitempty"`
	AwaitsRoom  bool       `json:"awaits_room,omitempty"`
	Deleted     bool       `json:"deleted,omitempty"`
}

// Record is a job as the ledger has it.
type Record struct {
	Ref    Ref
	Head   Head
	Result Result
	meta   meta
}

// decodeRecord reads the fields meta, head and result.
func decodeRecord(ref Ref, reply any) (*Record, error) {
	fields, _ := reply.([]any)
	if text(fields, 0) == "" {
		return nil, ErrNotFound
	}
	r := &Record{Ref: ref}
	for i, into := range []any{&r.meta, &r.Head, &r.Result} {
		if data := text(fields, i); data != "" {
			if err := codec.Unmarshal([]byte(data), into); err != nil {
				return nil, fmt.Errorf("read job %s: %w", ref, err)
			}
		}
		if err := codec.CheckVersion("job "+ref.ID, r.meta.V, FormatVersion); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// Status returns where the job stands.
func (r *Record) Status() api.Status { return r.meta.Status }

// CreatedAt returns when the job was accepted.
func (r *Record) CreatedAt() time.Time { return time.UnixMicro(r.meta.Created).UTC() }

// Line returns the job's row in its batch, or 0.
func (r *Record) Line() int64 { return r.meta.Line }

// AwaitsRoom reports whether the job has ended, and its worker waits for room for its output.
func (r *Record) AwaitsRoom() bool { return r.meta.AwaitsRoom }

// Attempts returns how often the job has been claimed.
func (r *Record) Attempts() int { return r.meta.Attempts }

// Token returns the token of the worker that holds the job, or that held it
// last if it is final. It also names that attempt's output.
func (r *Record) Token() string { return r.meta.Token }

// Group returns the group of workers that may run the job.
func (r *Record) Group() string {
	group, _, _ := strings.Cut(r.meta.Lane, ".")
	return cmp.Or(r.meta.Group, group)
}

// Output returns the seal of a final job. An attempt that no worker sealed has
// no bytes, and is marked as lost.
func (r *Record) Output() Output {
	if r.Result.Output != nil {
		return *r.Result.Output
	}
	return Output{Lost: r.meta.Status.Final() && r.meta.Attempts > 0}
}

// Info returns the job as callers see it.
func (r *Record) Info() api.JobInfo {
	m := &r.meta
	output := r.Output()
	batch := BatchRef(ParseRef(m.Batch))
	info := api.JobInfo{
		ID: r.Ref.ID, Name: r.Head.Name, Labels: r.Head.Labels, Template: r.Head.Template, Batch: batch.ID, Line: m.Line,
		Session: ParseRef(m.Session).ID, Background: m.Background, Parallel: m.Parallel,
		Status: m.Status, ExitCode: r.Result.ExitCode, Error: r.failure(),
		StdoutBytes: output.Stdout.Bytes, StdoutTruncated: output.Stdout.Truncated,
		StderrBytes: output.Stderr.Bytes, StderrTruncated: output.Stderr.Truncated,
		OutputLost: output.Lost || m.Deleted, OutputDeleted: m.Deleted,
		Attempts: m.Attempts, Worker: m.Worker, ImageDigest: r.Result.ImageDigest, Warm: r.Result.Warm,
		Runtime: cmp.Or(r.Head.Runtime, api.RuntimeRunc), Isolation: api.IsolationOf(r.Head.Runtime),
		CreatedAt: r.CreatedAt(),
		RunMS:     milliseconds(r.Result.Run), CPUMS: milliseconds(r.Result.CPU), PeakMemoryBytes: r.Result.PeakMemory,
		ResultSubject: api.ResultSubject(r.Ref.Tenant, batch.ID, r.Ref.ID),
	}
	info.SetReport(api.Report{Evaluation: api.Evaluation{StateReset: m.StateReset}})
	r.Result.Tally.describe(&info)
	if m.Retry > 0 {
		info.RetryOf = batch.Row(m.Line, m.Retry-1).ID
	}
	if info.Labels == nil {
		info.Labels = map[string]string{}
	}
	if r.Result.Signal != 0 {
		info.Signal = new(r.Result.Signal)
	}
	if m.Finished != 0 {
		info.FinishedAt = new(time.UnixMicro(m.Finished).UTC())
	}
	if left := cmp.Or(m.Started, m.Finished); left != 0 {
		info.QueueMS = float64(max(left-m.Created, 0)) / 1000
	}
	return info
}

func (r *Record) failure() *api.Error {
	var failure api.Error
	switch {
	case r.Result.Error != nil:
		failure = *r.Result.Error
	case r.meta.Code == api.CodeStartExpired:
		failure = *api.NewError(api.CodeStartExpired, "no worker started the job in time").At("start_within_s")
	case r.meta.Code == api.CodeSessionEnded:
		failure = *api.NewError(r.meta.Code, "the job's session has ended").At("session")
	case r.meta.Code == api.CodeSessionLost:
		failure = *api.NewError(r.meta.Code, "the job's session was lost").At("session")
	case r.meta.Code != "":
		failure = *api.NewError(r.meta.Code, "worker %s was lost while it ran the job", api.Quote(r.meta.Worker))
	default:
		return nil
	}
	failure.Retryable = r.meta.Attempts == 0 || r.meta.Idempotent
	return &failure
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
