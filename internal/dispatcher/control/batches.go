package control

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/fingerprint"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/telemetry"
)

// A waiter on a batch asks the ledger at first often, and then less. It listens
// to no results, so that its cost does not grow with their rate.
const (
	minBatchPoll = 5 * time.Millisecond
	maxBatchPoll = 200 * time.Millisecond
)

// Batches creates batches, fills them with rows, and pages through their results.
type Batches struct {
	access    *Access
	ledger    *queue.Ledger
	admission *admission
	rows      *rowChecker
	pages     *resultPager
	// nudge tells a worker that the ledger has news for it.
	nudge       func(incarnation string)
	publisher   Publisher
	tracer      trace.Tracer
	submissions metric.Int64Counter
	retention   time.Duration
	stopping    <-chan struct{}
}

// onBatch performs an operation on one of the caller's batches.
func onBatch[T any](ctx context.Context, a *Access, caller *Caller, op Operation, id string, do func(queue.BatchRef) (T, error)) (T, error) {
	return perform(ctx, a, caller, op, about("id", id), func() (result T, err error) {
		ref, err := caller.ref(id)
		if err == nil {
			result, err = do(queue.BatchRef(ref))
		}
		return result, explainBatch(id, err)
	})
}

// change performs an operation that changes a batch, and returns the batch as it then stands.
func (b *Batches) change(ctx context.Context, caller *Caller, op Operation, id string, do func(queue.BatchRef) error) (*api.Batch, error) {
	return onBatch(ctx, b.access, caller, op, id, func(ref queue.BatchRef) (*api.Batch, error) {
		if err := do(ref); err != nil {
			return nil, err
		}
		return b.read(ctx, ref)
	})
}

func (b *Batches) read(ctx context.Context, ref queue.BatchRef) (*api.Batch, error) {
	batch, err := b.ledger.Batches.Get(ctx, ref)
	if err != nil {
		return nil, err
	}
	return new(batch.Info(b.retention)), nil
}

// Create creates a batch, or finds the same one from before, and returns it.
func (b *Batches) Create(ctx context.Context, caller *Caller, request *api.BatchRequest) (*api.Batch, error) {
	return perform(ctx, b.access, caller, CreateBatch, nil, func() (*api.Batch, error) {
		if refusal := request.Validate(); refusal != nil {
			return nil, refusal
		}
		ref := queue.BatchRef{Tenant: caller.Tenant(), ID: cmp.Or(request.ID, api.NewID())}
		if err := b.findOrCreate(ctx, caller, ref, request); err != nil {
			return nil, explainBatch(ref.ID, err)
		}
		batch, err := b.read(ctx, ref)
		return batch, explainBatch(ref.ID, err)
	})
}

func (b *Batches) findOrCreate(ctx context.Context, caller *Caller, ref queue.BatchRef, request *api.BatchRequest) error {
	wanted := fingerprint.Batch(request)
	existing, err := b.ledger.Batches.Get(ctx, ref)
	if err == nil && existing.Fingerprint() != wanted {
		return queue.ErrConflict
	}
	if !errors.Is(err, queue.ErrNotFound) {
		return err
	}
	if err := b.admission.admitBatch(caller, &request.Defaults); err != nil {
		return err
	}
	return b.ledger.Batches.Create(ctx, ref, wanted, queue.BatchHead{Name: request.Name, Labels: request.Labels, Defaults: request.Defaults, RetentionS: request.RetentionS})
}

// Check returns the rows that an append to a new batch with these defaults would refuse.
func (b *Batches) Check(ctx context.Context, caller *Caller, defaults *api.BatchDefaults, rows []*Row) (*api.BatchProblems, error) {
	return perform(ctx, b.access, caller, CheckRows, nil, func() (*api.BatchProblems, error) {
		return b.rows.problems(ctx, caller.Tenant(), defaults, rows)
	})
}

// Append queues the rows that a batch lacks, unless any row has a fault, and returns the batch.
func (b *Batches) Append(ctx context.Context, caller *Caller, id string, rows []*Row) (*api.Batch, error) {
	return b.change(ctx, caller, AppendRows, id, func(ref queue.BatchRef) error {
		ctx, span := b.tracer.Start(ctx, "submit", trace.WithSpanKind(trace.SpanKindServer),
			trace.WithAttributes(attribute.String("sandq.tenant", ref.Tenant), attribute.String("sandq.batch.id", ref.ID)))
		err := b.append(ctx, caller, ref, rows)
		telemetry.End(span, err)
		return err
	})
}

func (b *Batches) append(ctx context.Context, caller *Caller, ref queue.BatchRef, rows []*Row) error {
	batch, err := b.ledger.Batches.Get(ctx, ref)
	if err != nil {
		return err
	}
	accepted, err := b.ledger.Rows.Fingerprints(ctx, ref, linesOf(rows))
	if err != nil {
		return err
	}
	fresh, err := b.rows.fresh(ctx, batch, rows, accepted)
	if err != nil {
		return err
	}
	audit := b.access.audit.rows(ctx, caller, ref.ID, fresh)
	admitted, err := b.admission.admitRows(ctx, caller, batch, fresh)
	if failed, ok := errors.AsType[rowFailure](err); ok {
		return atLine(failed.line, b.access.explain(ctx, caller, failed.error))
	}
	if err != nil {
		return err
	}
	if err := b.ledger.Batches.AddTerms(ctx, batch, admitted.terms); err != nil {
		return err
	}
	err = b.ledger.Rows.Append(ctx, ref, admitted.rows)
	audit(err)
	if err != nil {
		return explainAppend(ref, err)
	}
	b.submissions.Add(ctx, int64(len(rows)))
	return nil
}

// Get returns a batch: as soon as it is finished, or as it stands when the wait ends.
func (b *Batches) Get(ctx context.Context, caller *Caller, id string, wait time.Duration) (*api.Batch, error) {
	return onBatch(ctx, b.access, caller, GetBatch, id, func(ref queue.BatchRef) (batch *api.Batch, err error) {
		err = b.poll(ctx, wait, func() (done bool, err error) {
			batch, err = b.read(ctx, ref)
			return err == nil && batch.State == api.BatchFinished, err
		})
		return batch, err
	})
}

// GetChecked is Get without a wait, and also says which templates have changed since the rows were accepted.
func (b *Batches) GetChecked(ctx context.Context, caller *Caller, id string) (*api.Batch, error) {
	return onBatch(ctx, b.access, caller, GetBatch, id, func(ref queue.BatchRef) (*api.Batch, error) {
		batch, err := b.ledger.Batches.Get(ctx, ref)
		if err != nil {
			return nil, err
		}
		info := batch.Info(b.retention)
		info.ChangedTemplates, err = b.admission.policy(ref.Tenant).changedTemplates(ctx, batch.Terms())
		return &info, err
	})
}

// Results returns the final jobs after a cursor. If there is none yet, it waits as the query says.
func (b *Batches) Results(ctx context.Context, caller *Caller, id string, query ResultsQuery) (*api.BatchResults, error) {
	return onBatch(ctx, b.access, caller, GetBatchResults, id, func(ref queue.BatchRef) (page *api.BatchResults, err error) {
		cursor, err := parseResultCursor(query.Order, query.Cursor)
		if err != nil {
			return nil, err
		}
		if refusal := query.Filter.Validate(); refusal != nil {
			return nil, refusal
		}
		err = b.poll(ctx, query.Wait, func() (done bool, err error) {
			page, err = b.pages.readSelected(ctx, caller, ref, &cursor, query)
			return err == nil && (len(page.Jobs) > 0 || page.Done), err
		})
		return page, err
	})
}

// poll calls look until it is done or fails, or the wait ends.
func (b *Batches) poll(ctx context.Context, wait time.Duration, look func() (done bool, err error)) error {
	start := time.Now()
	for {
		done, err := look()
		waited := time.Since(start)
		if done || err != nil || waited >= wait {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-b.stopping:
			return nil
		case <-time.After(min(max(waited/8, minBatchPoll), maxBatchPoll, wait-waited)):
		}
	}
}

// Close ends the adding of rows, and returns the batch.
func (b *Batches) Close(ctx context.Context, caller *Caller, id string) (*api.Batch, error) {
	return b.change(ctx, caller, CloseBatch, id, func(ref queue.BatchRef) error { return b.ledger.Batches.Close(ctx, ref) })
}

// Cancel ends the jobs that wait, asks workers to kill the others, and returns the batch.
func (b *Batches) Cancel(ctx context.Context, caller *Caller, id string) (*api.Batch, error) {
	return b.change(ctx, caller, CancelBatch, id, func(ref queue.BatchRef) error {
		if err := b.ledger.Batches.Cancel(ctx, ref); err != nil {
			return err
		}
		defer b.publisher.ResultsDue()
		return b.ledger.Batches.CompleteWork(ctx, ref, b.nudge)
	})
}

// Delete deletes a batch whose jobs are all final, and returns it as it was. Upkeep then deletes those jobs.
func (b *Batches) Delete(ctx context.Context, caller *Caller, id string) (*api.Batch, error) {
	return onBatch(ctx, b.access, caller, DeleteBatch, id, func(ref queue.BatchRef) (*api.Batch, error) {
		batch, err := b.read(ctx, ref)
		if err == nil {
			err = b.ledger.Batches.Delete(ctx, ref)
		}
		if errors.Is(err, queue.ErrInUse) {
			return nil, api.NewError(api.CodeBatchBusy, "batch %s has jobs that are not final", api.Quote(id))
		}
		return batch, err
	})
}

// Retry gives a new job to each row that has ended lost, error or expired, or
// without its output, and returns the batch.
func (b *Batches) Retry(ctx context.Context, caller *Caller, id string, round int) (*api.Batch, error) {
	return b.change(ctx, caller, RetryBatch, id, func(ref queue.BatchRef) error {
		if round < 1 {
			return api.Invalid("round", "is %d", round).Suggest("Send the batch's round plus one.")
		}
		batch, err := b.ledger.Batches.Get(ctx, ref)
		if err != nil {
			return err
		}
		info := batch.Info(b.retention)
		if rows := info.Retryable(); rows > 0 && round > info.Round {
			if err := b.admission.admitRetry(ctx, ref.Tenant, batch.Terms(), int(rows)); err != nil {
				return err
			}
		}
		err = b.ledger.Batches.Retry(ctx, ref, round)
		switch {
		case errors.Is(err, queue.ErrRound):
			return api.Invalid("round", "is %d, but the batch has had %d", round, info.Round).Suggest("Send %d.", info.Round+1)
		case errors.Is(err, queue.ErrClosed):
			return api.NewError(api.CodeBatchClosed, "batch %s is canceled, so it takes no retry", api.Quote(ref.ID))
		case err != nil:
			return err
		}
		return b.ledger.Batches.CompleteWork(ctx, ref, b.nudge)
	})
}

// List returns a page of the caller's batches, newest first.
func (b *Batches) List(ctx context.Context, caller *Caller, page Page) (*api.BatchList, error) {
	return perform(ctx, b.access, caller, ListBatches, nil, func() (*api.BatchList, error) {
		batches, next, err := b.ledger.Batches.List(ctx, caller.Tenant(), page.Cursor, page.Limit)
		list := &api.BatchList{Batches: make([]api.Batch, len(batches)), Next: cursorText(next)}
		for i, batch := range batches {
			list.Batches[i] = batch.Info(b.retention)
		}
		return list, err
	})
}
