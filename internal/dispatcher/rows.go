package dispatcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/telemetry"
)

// row is a row of a request on its way through the checks.
type row struct {
	line        int64
	request     api.JobRequest
	fingerprint string
	plan        *plan
	// known says that the batch, or an earlier row of the request, has it already.
	known   bool
	refusal *api.Error
}

// vet gives each row its defaults, and then its refusal if it has a fault. The
// fingerprints are those of the lines that the batch has.
func (s *Service) vet(ctx context.Context, tenant string, defaults *api.BatchDefaults, rows []*row, fingerprints map[int64]string) error {
	needs, origins, images := map[string][]*row{}, map[string]origin{}, map[rowImage]*api.Error{}
	for _, r := range rows {
		if r.refusal == nil {
			r.refusal = r.identify(defaults, fingerprints)
		}
		// A row that was accepted stays accepted, even if it would be refused now.
		if r.refusal != nil || r.known {
			continue
		}
		if err := s.planRow(ctx, tenant, r, origins); err != nil {
			return err
		}
		if err := s.checkRowImage(ctx, r, images); err != nil {
			return err
		}
		if r.refusal == nil {
			fingerprints[r.line] = r.fingerprint
			for _, digest := range specOf(&r.request, "").Blobs() {
				needs[digest] = append(needs[digest], r)
			}
		}
	}
	missing, err := s.ledger.MissingBlobs(ctx, tenant, slices.Collect(maps.Keys(needs)))
	for _, digest := range slices.Sorted(maps.Keys(missing)) {
		for _, r := range needs[digest] {
			r.refusal = cmp.Or(r.refusal, blobNotFound(digest).At(blobField(&r.request, digest)))
		}
	}
	return err
}

// identify validates a row, and finds whether it is known.
func (r *row) identify(defaults *api.BatchDefaults, fingerprints map[int64]string) *api.Error {
	r.request = defaults.Apply(r.request)
	if refusal := (&api.BatchRow{Line: r.line, Job: r.request}).Validate(); refusal != nil {
		return refusal
	}
	r.fingerprint = fingerprint(&r.request)
	first, known := fingerprints[r.line]
	if r.known = known; known && first != r.fingerprint {
		return rowConflict()
	}
	return nil
}

// planRow gives a row its plan or its refusal. It looks each snapshot up once.
func (s *Service) planRow(ctx context.Context, tenant string, r *row, origins map[string]origin) (err error) {
	from, known := origins[r.request.Snapshot]
	if !known {
		from, err = s.originOf(ctx, tenant, &r.request)
	}
	if refusal, refused := errors.AsType[*api.Error](err); refused {
		r.refusal = refusal
		return nil
	}
	origins[r.request.Snapshot] = from
	if r.refusal = from.suitsRows(); r.refusal != nil {
		return err
	}
	r.plan, r.refusal = s.plan(r.request, from)
	r.refusal = cmp.Or(r.refusal, s.permitPriority(tenant, &r.request))
	return err
}

// rowImage is all that decides whether a row has an image.
type rowImage struct {
	template *catalogEntry
	own      string
}

// checkRowImage refuses a planned row whose image is known to be missing. It looks each image up once.
func (s *Service) checkRowImage(ctx context.Context, r *row, known map[rowImage]*api.Error) error {
	if r.refusal != nil || r.plan.origin.spec.Revision != "" { // a snapshot keeps its image
		return nil
	}
	wanted := rowImage{r.plan.template, r.plan.request.Image}
	refusal, seen := known[wanted]
	if !seen {
		err := s.catalog.checkImage(ctx, wanted.template, wanted.own)
		if refusal, _ = errors.AsType[*api.Error](err); refusal == nil && err != nil {
			return err
		}
		known[wanted] = refusal
	}
	if refusal != nil {
		r.refusal = new(*refusal) // each row's gets its line
	}
	return nil
}

func rowConflict() *api.Error {
	return api.NewError(api.CodeIDConflict, "the line belongs to a job that differs from this one").At("line").
		Suggest("Give each job a line of its own, or put the changed rows in a new batch.")
}

func rowClosed(ref queue.BatchRef) *api.Error {
	return api.NewError(api.CodeBatchClosed, "batch %s is closed, so it takes no new rows", api.Quote(ref.ID)).At("line")
}

// atLine makes a row's refusal that of its whole request.
func atLine(line int64, refusal *api.Error) *api.Error {
	refusal.Message, refusal.Details.Line = fmt.Sprintf("line %d: %s", line, refusal.Message), line
	return refusal
}

// checkRows returns the rows that an append to a new batch would refuse.
func (s *Service) checkRows(ctx context.Context, tenant string, defaults *api.BatchDefaults, rows []*row) (*api.BatchProblems, error) {
	if refusal := cmp.Or(defaults.Validate(), s.permitDefaults(defaults)); refusal != nil {
		return nil, refusal
	}
	if err := s.vet(ctx, tenant, defaults, rows, map[int64]string{}); err != nil {
		return nil, err
	}
	problems := []api.BatchProblem{}
	for _, r := range rows {
		if r.refusal != nil {
			r.refusal.Details.Line = r.line
			problems = append(problems, api.BatchProblem{Line: r.line, Error: r.refusal})
		}
	}
	return &api.BatchProblems{Problems: problems}, nil
}

// appendRows queues the rows that a batch lacks, unless any row has a fault.
func (s *Service) appendRows(ctx context.Context, ref queue.BatchRef, rows []*row) (err error) {
	ctx, span := s.tracer.Start(ctx, "submit", trace.WithSpanKind(trace.SpanKindServer),
		trace.WithAttributes(attribute.String("sandq.tenant", ref.Tenant), attribute.String("sandq.batch.id", ref.ID)))
	defer func() { telemetry.End(span, err) }()
	batch, err := s.ledger.Batch(ctx, ref)
	if err != nil {
		return err
	}
	fresh, err := s.freshRows(ctx, batch, rows)
	if err != nil {
		return err
	}
	audit := auditRows(ctx, ref.ID, fresh)
	admitted, err := s.admitRows(ctx, batch, fresh)
	if err != nil {
		return err
	}
	err = s.ledger.Append(ctx, ref, admitted)
	audit(err)
	if raced, ok := errors.AsType[*queue.RowError](err); ok {
		refusal := rowConflict()
		if missing, ok := errors.AsType[*queue.MissingBlobError](err); ok {
			refusal = blobNotFound(missing.Digest)
		} else if errors.Is(err, queue.ErrClosed) {
			refusal = rowClosed(ref)
		}
		return atLine(raced.Line, refusal)
	}
	if err == nil {
		s.metrics.submissions.Add(ctx, int64(len(rows)))
	}
	return err
}

// freshRows returns the rows that are new to a batch, or the first refusal.
func (s *Service) freshRows(ctx context.Context, batch *queue.Batch, rows []*row) ([]*row, error) {
	ref := batch.Ref
	lines := make([]int64, len(rows))
	for i, r := range rows {
		lines[i] = r.line
	}
	fingerprints, err := s.ledger.RowFingerprints(ctx, ref, lines)
	if err != nil {
		return nil, err
	}
	if err := s.vet(ctx, ref.Tenant, &batch.Head.Defaults, rows, fingerprints); err != nil {
		return nil, err
	}
	var fresh []*row
	for _, r := range rows {
		switch {
		case r.refusal != nil:
			return nil, atLine(r.line, r.refusal)
		case r.known:
		case batch.State() != api.BatchOpen:
			return nil, atLine(r.line, rowClosed(ref))
		default:
			fresh = append(fresh, r)
		}
	}
	return fresh, nil
}

// admitRows is admit for rows that have passed their checks.
func (s *Service) admitRows(ctx context.Context, batch *queue.Batch, rows []*row) ([]queue.NewRow, error) {
	tenant, terms := batch.Ref.Tenant, map[queue.Terms]bool{}
	admitted := make([]queue.NewRow, len(rows))
	bulk, bytes := map[string][]byte{}, map[string]int{}
	stores := slices.ContainsFunc(rows, func(r *row) bool { return len(r.request.Outputs) > 0 })
	for i, r := range rows {
		const buffered = true // a batch's results are read once they are final
		job, large, refusal := r.plan.job(ctx, r.fingerprint, buffered)
		if refusal != nil {
			return nil, atLine(r.line, refusal)
		}
		maps.Copy(bulk, large)
		terms[queue.Terms{Template: job.Head.Template, Revision: job.Revision, Policy: r.plan.template.stamp, High: job.Priority == api.PriorityHigh}] = true
		bytes[job.Group] += job.Bytes() + jobOverheadBytes
		admitted[i], *r = queue.NewRow{Line: r.line, Job: job}, row{} // the request may be large
	}
	if len(rows) > 0 {
		if err := s.afford(ctx, tenant, stores || len(bulk) > 0); err != nil {
			return nil, err
		}
	}
	for group, size := range bytes {
		if refusal := s.gate.admit(group, size); refusal != nil {
			return nil, refusal
		}
	}
	if err := s.ledger.NoteTerms(ctx, batch, terms); err != nil {
		return nil, err
	}
	return admitted, s.storeBulk(ctx, tenant, bulk)
}
