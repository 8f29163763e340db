package dispatcher

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/template"
)

// View says how long to wait for a job to be final, and whether to include its output.
type View struct {
	Wait   time.Duration
	Output bool
}

// Submit accepts a job, or finds the same one from before, and returns it.
func (s *Service) Submit(ctx context.Context, tenant string, request *api.JobRequest, view View) (_ *api.Job, err error) {
	if refusal := request.Validate(); refusal != nil {
		return nil, refusal
	}
	ref := queue.Ref{Tenant: tenant, ID: cmp.Or(request.ID, api.NewID())}
	ctx, span := s.tracer.Start(ctx, "submit", trace.WithSpanKind(trace.SpanKindServer), telemetry.Job(ref.Tenant, ref.ID))
	defer func() { telemetry.End(span, err) }()
	return s.observe(ctx, ref, view, func() (*queue.Record, error) { return s.accept(ctx, ref, request) })
}

func (s *Service) accept(ctx context.Context, ref queue.Ref, request *api.JobRequest) (*queue.Record, error) {
	job, err := s.admit(ctx, ref, request)
	var record *queue.Record
	if err == nil {
		record, err = s.ledger.Submit(ctx, job)
	} else if request.ID != "" {
		// A job that was accepted stays accepted, even if it would be refused now.
		if first, lookErr := s.ledger.Existing(ctx, ref, fingerprint(request)); !errors.Is(lookErr, queue.ErrNotFound) {
			record, err = first, lookErr
		}
	}
	if missing, ok := errors.AsType[*queue.MissingBlobError](err); ok {
		return nil, blobNotFound(missing.Digest).At(blobField(request, missing.Digest))
	}
	if errors.Is(err, queue.ErrConflict) {
		return nil, api.NewError(api.CodeIDConflict, "the id %s belongs to a job that differs from this one", api.Quote(ref.ID)).At("id")
	}
	if errors.Is(err, queue.ErrRowID) {
		return nil, api.NewError(api.CodeIDConflict, "the id %s has the form that is kept for the rows of batches", api.Quote(ref.ID)).At("id").Suggest("Use another id.")
	}
	if err == nil {
		s.metrics.submissions.Add(ctx, 1)
	}
	return record, err
}

// admit checks a valid request against its template and the fleet's room, and
// stores what is too large for Redis.
func (s *Service) admit(ctx context.Context, ref queue.Ref, request *api.JobRequest) (*queue.NewJob, error) {
	entry, refusal := s.permitted(request)
	if refusal != nil {
		return nil, refusal
	}
	job, bulk, refusal := prepare(ctx, entry, request, fingerprint(request))
	if refusal != nil {
		return nil, refusal
	}
	job.Ref = ref
	if refusal := s.gate.admit(job.Group, job.Bytes()+jobOverheadBytes); refusal != nil {
		return nil, refusal
	}
	return job, s.storeBulk(ctx, ref.Tenant, bulk)
}

// permitted returns the template of a valid request, if that allows it.
func (s *Service) permitted(request *api.JobRequest) (*catalogEntry, *api.Error) {
	entry, refusal := s.catalog.find(cmp.Or(request.Template, api.DefaultTemplate))
	if refusal != nil {
		return nil, refusal
	}
	refusal = permit(&entry.template, request)
	if refusal != nil && refusal.Code == api.CodeUnknownLanguage {
		if others := s.catalog.offering(cmp.Or(request.Language, api.DefaultLanguage)); others != nil {
			refusal.Suggestion += " Or set template to " + strings.Join(others, " or ") + ", which has it."
		}
	}
	return entry, refusal
}

// prepare returns the job of a permitted request, and by digest what must become blobs.
func prepare(ctx context.Context, entry *catalogEntry, request *api.JobRequest, fingerprint string) (*queue.NewJob, map[string][]byte, *api.Error) {
	revision, refusal := entry.pinned(ctx)
	if refusal != nil {
		return nil, nil, refusal
	}
	job := &queue.NewJob{
		Fingerprint: fingerprint, Group: entry.template.Group,
		Priority: request.Priority, Idempotent: request.Idempotent, StartWithin: api.Seconds(request.StartWithinS),
		Head: queue.Head{Name: request.Name, Labels: request.Labels, Template: entry.template.Name, Trace: telemetry.Traceparent(ctx)},
	}
	return job, pack(job, specOf(request, revision.ID)), nil
}

func permit(t *template.Template, request *api.JobRequest) *api.Error {
	if language := cmp.Or(request.Language, api.DefaultLanguage); request.Code != nil {
		if _, offered := t.Languages[language]; !offered {
			return api.NewError(api.CodeUnknownLanguage, "template %s has no language %s", api.Quote(t.Name), api.Quote(language)).At("language").
				Suggest("Use one of: %s.", strings.Join(slices.Sorted(maps.Keys(t.Languages)), ", "))
		}
	}
	if request.Image != "" {
		if err := image.CheckReference(request.Image); err != nil {
			return api.Invalid("image", "is %s: %v", api.Quote(request.Image), err).Suggest("Write it as for \"docker pull\".")
		}
		if !t.AllowsImage(request.Image) {
			return api.NewError(api.CodeImageNotAllowed, "template %s does not allow the image %s", api.Quote(t.Name), api.Quote(request.Image)).At("image")
		}
	}
	if refusal := request.Limits.Within(t.MaxLimits); refusal != nil {
		return refusal
	}
	return permitSteps(t, request)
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
