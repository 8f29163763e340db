package dispatcher

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/telemetry"
)

// View says how long to wait for a job to be final, and whether to include its output.
type View struct {
	Wait   time.Duration
	Output bool
	// Buffered says that the submitter will not watch the output live. It is not
	// part of the request, so it leaves the job's fingerprint as it is.
	Buffered bool
}

// Submit accepts a job, or finds the same one from before, and returns it.
func (s *Service) Submit(ctx context.Context, tenant string, request *api.JobRequest, view View) (_ *api.Job, err error) {
	if refusal := request.Validate(); refusal != nil {
		return nil, refusal
	}
	if request.Session != "" {
		if err := callOf(ctx).need(api.ScopeSessions); err != nil {
			return nil, err
		}
	}
	ref := queue.Ref{Tenant: tenant, ID: cmp.Or(request.ID, api.NewID())}
	ctx, span := s.tracer.Start(ctx, "submit", trace.WithSpanKind(trace.SpanKindServer), telemetry.Job(ref.Tenant, ref.ID))
	defer func() { telemetry.End(span, err) }()
	generated := request.ID == ""
	job, err := s.observe(ctx, ref, view, func() (*queue.Record, error) {
		record, err := s.accept(ctx, ref, request, view.Buffered)
		request = nil // it may be large, and the wait long
		callOf(ctx).letGo()
		return record, err
	})
	if err != nil && generated {
		err = unclear(ref, s.Explain(ctx, err))
	}
	return job, err
}

// unclear amends the failure of a request without an id if its job may have been
// accepted, because the same request would then run it a second time.
func unclear(ref queue.Ref, failure *api.Error) *api.Error {
	if failure.Code == api.CodeUnavailable || failure.Code == api.CodeInternal {
		failure.Retryable, failure.Details = false, api.Details{ID: ref.ID}
		return failure.Suggest("The job may have been accepted. Send it again with the id %s: it will not run twice.", api.Quote(ref.ID))
	}
	return failure
}

func (s *Service) accept(ctx context.Context, ref queue.Ref, request *api.JobRequest, buffered bool) (*queue.Record, error) {
	job, err := s.admit(ctx, ref, request, buffered)
	var record *queue.Record
	if err == nil {
		if record, err = s.ledger.Submit(ctx, job); errors.Is(err, queue.ErrUnavailable) { // it may run all the same
			auditJob(ctx, ref.ID, request, slog.String("outcome", string(api.CodeUnavailable)))
		}
	} else if request.ID != "" {
		// A job that was accepted stays accepted, even if it would be refused now.
		if first, lookErr := s.ledger.Existing(ctx, ref, fingerprint(request)); !errors.Is(lookErr, queue.ErrNotFound) {
			record, err = first, lookErr
		}
	}
	if err != nil {
		return nil, s.explainSubmit(ctx, ref, request, err)
	}
	s.metrics.submissions.Add(ctx, 1)
	auditJob(ctx, ref.ID, request)
	return record, nil
}

func (s *Service) explainSubmit(ctx context.Context, ref queue.Ref, request *api.JobRequest, err error) error {
	missing, blobIsMissing := errors.AsType[*queue.MissingBlobError](err)
	switch id := api.Quote(ref.ID); {
	case blobIsMissing:
		return blobNotFound(missing.Digest).At(blobField(request, missing.Digest))
	case errors.Is(err, queue.ErrConflict):
		return api.NewError(api.CodeIDConflict, "the id %s belongs to a job that differs from this one", id).At("id")
	case errors.Is(err, queue.ErrRowID):
		return api.NewError(api.CodeIDConflict, "the id %s has the form that is kept for the rows of batches", id).At("id").Suggest("Use another id.")
	case errors.Is(err, queue.ErrSessionBusy):
		refusal := api.NewError(api.CodeSessionBusy, "session %s has %d jobs that are not final", api.Quote(request.Session), queue.MaxSessionJobs)
		refusal.Retryable = true
		return refusal.At("session").Limit(queue.MaxSessionJobs).RetryAfter(time.Second)
	case errors.Is(err, queue.ErrSessionOver):
		_, how := s.liveSession(ctx, queue.Ref{Tenant: ref.Tenant, ID: request.Session})
		return cmp.Or(how, err)
	}
	return err
}

// admit checks a valid request against its template and the fleet's room, and
// stores what is too large for Redis.
func (s *Service) admit(ctx context.Context, ref queue.Ref, request *api.JobRequest, buffered bool) (*queue.NewJob, error) {
	if refusal := cmp.Or(callOf(ctx).overRate, s.permitPriority(ref.Tenant, request)); refusal != nil {
		return nil, refusal
	}
	from, err := s.originOf(ctx, ref.Tenant, request)
	if err != nil {
		return nil, err
	}
	p, refusal := s.plan(*request, from)
	if refusal != nil {
		return nil, refusal
	}
	job, bulk, refusal := p.job(ctx, fingerprint(request), buffered)
	if refusal != nil {
		return nil, refusal
	}
	job.Ref = ref
	if err := s.afford(ctx, ref.Tenant, len(bulk)+len(request.Outputs) > 0); err != nil {
		return nil, err
	}
	if refusal := s.gate.admit(job.Group, job.Bytes()+jobOverheadBytes); refusal != nil {
		return nil, refusal
	}
	return job, s.storeBulk(ctx, ref.Tenant, bulk)
}

// fingerprint is equal for requests that differ only in their id, their layout,
// or in spelling out a default that no template can change. It is stored, so a
// new field must leave it as it is for as long as that field is not set.
func fingerprint(request *api.JobRequest) string {
	plain := *request
	plain.ID = ""
	plain.Template = unless(plain.Template, api.DefaultTemplate)
	plain.Language = unless(plain.Language, api.DefaultLanguage)
	plain.Priority = unless(plain.Priority, api.PriorityNormal)
	plain.Keep = unless(plain.Keep, api.KeepHead)
	plain.Compare = unless(plain.Compare, api.CompareTrim)
	return hashJSON(&plain)
}

func hashJSON(v any) string {
	sum := sha256.New()
	if err := json.MarshalWrite(sum, v, json.Deterministic(true)); err != nil {
		panic(err) // it came from JSON
	}
	return base64.RawStdEncoding.EncodeToString(sum.Sum(nil)[:18])
}

func unless[T comparable](value, usual T) (zero T) {
	if value == usual {
		return zero
	}
	return value
}

func blobField(request *api.JobRequest, digest string) string {
	for _, name := range slices.Sorted(maps.Keys(request.Files)) {
		if request.Files[name].Blob == digest {
			return api.FileField(name) + ".blob"
		}
	}
	for i, c := range request.Cases {
		switch digest {
		case c.StdinBlob:
			return api.CaseField(i) + "stdin_blob"
		case c.ExpectedBlob:
			return api.CaseField(i) + "expected_blob"
		}
	}
	return "stdin_blob"
}
