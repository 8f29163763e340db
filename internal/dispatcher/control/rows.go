package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/catalog"
	"github.com/sandq/sandq/internal/dispatcher/fingerprint"
	"github.com/sandq/sandq/internal/queue"
)

// Row is one row of a request. The method that it is passed to uses it up.
type Row struct {
	Line int64
	Job  api.JobRequest
	// Refusal is the row's fault. A protocol sets it if it cannot decode the job.
	Refusal *api.Error

	fingerprint string
	// repeated says that the batch, or an earlier row of the request, has it already.
	repeated bool
	plan     *plan
}

// CheckRowCount refuses a request with too many rows. A protocol may call it before it decodes them.
func CheckRowCount(rows int) error {
	if rows > api.MaxBatchRows {
		return api.Exceeded("rows", api.MaxBatchRows, "has %d entries, above the limit of %d", rows, api.MaxBatchRows).
			Suggest("Send them in several requests.")
	}
	return nil
}

func linesOf(rows []*Row) []int64 {
	lines := make([]int64, len(rows))
	for i, row := range rows {
		lines[i] = row.Line
	}
	return lines
}

// rowChecker finds the faults in a request's rows. It queues nothing.
type rowChecker struct {
	admission *admission
	blobs     missingBlobFinder
}

type missingBlobFinder interface {
	Missing(ctx context.Context, tenant string, digests []string) (map[string]bool, error)
}

// problems returns the rows that an append to a new batch would refuse.
func (c *rowChecker) problems(ctx context.Context, tenant string, defaults *api.BatchDefaults, rows []*Row) (*api.BatchProblems, error) {
	if refusal := cmp.Or(defaults.Validate(), c.admission.policy(tenant).checkBatchDefaults(defaults)); refusal != nil {
		return nil, refusal
	}
	if err := c.check(ctx, tenant, defaults, rows, map[int64]string{}); err != nil {
		return nil, err
	}
	problems := []api.BatchProblem{}
	for _, row := range rows {
		if row.Refusal != nil {
			row.Refusal.Details.Line = row.Line
			problems = append(problems, api.BatchProblem{Line: row.Line, Error: row.Refusal})
		}
	}
	return &api.BatchProblems{Problems: problems}, nil
}

// fresh returns the rows that are new to a batch, or the first refusal.
func (c *rowChecker) fresh(ctx context.Context, batch *queue.Batch, rows []*Row, accepted map[int64]string) ([]*Row, error) {
	if err := c.check(ctx, batch.Ref.Tenant, &batch.Head.Defaults, rows, accepted); err != nil {
		return nil, err
	}
	var fresh []*Row
	for _, row := range rows {
		switch {
		case row.Refusal != nil:
			return nil, atLine(row.Line, row.Refusal)
		case row.repeated:
		case batch.State() != api.BatchOpen:
			return nil, atLine(row.Line, rowClosed(batch.Ref))
		default:
			fresh = append(fresh, row)
		}
	}
	return fresh, nil
}

// check gives each row its defaults, and then its plan or its refusal. accepted has the
// fingerprints of the lines that the batch has, and gains those of the good rows.
func (c *rowChecker) check(ctx context.Context, tenant string, defaults *api.BatchDefaults, rows []*Row, accepted map[int64]string) error {
	if err := CheckRowCount(len(rows)); err != nil {
		return err
	}
	planner := rowPlanner{admission: c.admission, tenant: tenant, origins: map[string]origin{}, images: map[rowImage]*api.Error{}}
	rowsByBlob := map[string][]*Row{}
	for _, row := range rows {
		if row.Refusal == nil {
			row.Refusal = row.identify(defaults, accepted)
		}
		// A row that was accepted stays accepted, even if it would be refused now.
		if row.Refusal != nil || row.repeated {
			continue
		}
		err := planner.plan(ctx, row)
		if refusal, refused := errors.AsType[*api.Error](err); refused {
			row.Refusal = refusal
			continue
		}
		if err != nil {
			return err
		}
		accepted[row.Line] = row.fingerprint
		for _, digest := range specOf(&row.Job, "").Blobs() {
			rowsByBlob[digest] = append(rowsByBlob[digest], row)
		}
	}
	missing, err := c.blobs.Missing(ctx, tenant, slices.Collect(maps.Keys(rowsByBlob)))
	for _, digest := range slices.Sorted(maps.Keys(missing)) {
		for _, row := range rowsByBlob[digest] {
			row.Refusal = cmp.Or(row.Refusal, blobNotFound(digest).At(blobField(&row.Job, digest)))
		}
	}
	return err
}

// identify validates a row, and finds whether it is repeated.
func (r *Row) identify(defaults *api.BatchDefaults, accepted map[int64]string) *api.Error {
	r.Job = defaults.Apply(r.Job)
	if refusal := (&api.BatchRow{Line: r.Line, Job: r.Job}).Validate(); refusal != nil {
		return refusal
	}
	r.fingerprint = fingerprint.Job(&r.Job)
	first, repeated := accepted[r.Line]
	if repeated && first != r.fingerprint {
		return rowConflict()
	}
	r.repeated = repeated
	return nil
}

// rowPlanner plans the rows of one request. It looks each snapshot and each image up once.
type rowPlanner struct {
	admission *admission
	tenant    string
	origins   map[string]origin
	images    map[rowImage]*api.Error
}

// rowImage is all that decides whether a row has an image.
type rowImage struct {
	entry *catalog.Entry
	own   string
}

// plan gives a row its plan. An *api.Error is the row's fault, and any other error the request's.
func (p *rowPlanner) plan(ctx context.Context, row *Row) error {
	from, err := p.origin(ctx, &row.Job)
	if err != nil {
		return err
	}
	planned, refusal := p.admission.policy(p.tenant).plan(row.Job, from)
	if refusal != nil {
		return refusal
	}
	if refusal := p.admission.quotas.allowPriority(p.tenant, row.Job.Priority); refusal != nil {
		return refusal
	}
	row.plan = planned
	if from.spec.Revision != "" { // a snapshot keeps its image
		return nil
	}
	return p.checkImage(ctx, rowImage{planned.entry, planned.request.Image})
}

// origin also refuses a snapshot whose variables, copied into every row, would make a short request huge.
func (p *rowPlanner) origin(ctx context.Context, job *api.JobRequest) (from origin, err error) {
	from, known := p.origins[job.Snapshot]
	if !known {
		from, err = p.admission.originOf(ctx, p.tenant, job.Session, job.Snapshot)
		if err != nil {
			return from, err
		}
		p.origins[job.Snapshot] = from
	}
	size := 0
	for name, value := range from.spec.Env {
		size += len(name) + len(value)
		if size > api.MaxDefaultEnvBytes {
			return from, api.Exceeded("snapshot", api.MaxDefaultEnvBytes, "has an env above the limit of %d bytes for the rows of a batch", api.MaxDefaultEnvBytes).
				Suggest("Take it from a session that has less in env, and the rest in a file.")
		}
	}
	return from, nil
}

// checkImage refuses a row whose image is known to be missing.
func (p *rowPlanner) checkImage(ctx context.Context, wanted rowImage) error {
	refusal, known := p.images[wanted]
	if !known {
		err := p.admission.catalog.CheckImage(ctx, wanted.entry, wanted.own)
		refusal, _ = errors.AsType[*api.Error](err)
		if err != nil && refusal == nil {
			return err
		}
		p.images[wanted] = refusal
	}
	if refusal == nil {
		return nil
	}
	return new(*refusal) // a copy, since each row's gets its line
}

// explainAppend words what the ledger refuses of a row that passed its checks a moment before.
func explainAppend(ref queue.BatchRef, err error) error {
	raced, ok := errors.AsType[*queue.RowError](err)
	if !ok {
		return err
	}
	if _, missing := errors.AsType[*queue.MissingBlobError](err); missing {
		return atLine(raced.Line, inputsExpired()) // the next try names the blob, if the caller gave it
	}
	if errors.Is(err, queue.ErrClosed) {
		return atLine(raced.Line, rowClosed(ref))
	}
	return atLine(raced.Line, rowConflict())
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
	refusal.Message = fmt.Sprintf("line %d: %s", line, refusal.Message)
	refusal.Details.Line = line
	return refusal
}
