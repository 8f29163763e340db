package dispatcher

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// A waiter on a batch asks the ledger at first often, and then less. It listens
// to no results, so that its cost does not grow with their rate.
const (
	minBatchPoll = 5 * time.Millisecond
	maxBatchPoll = 200 * time.Millisecond
)

// CreateBatch creates a batch, or finds the same one from before, and returns it.
func (s *Service) CreateBatch(ctx context.Context, tenant string, request *api.BatchRequest) (*api.Batch, error) {
	if refusal := request.Validate(); refusal != nil {
		return nil, refusal
	}
	ref := queue.BatchRef{Tenant: tenant, ID: cmp.Or(request.ID, api.NewID())}
	plain := *request
	plain.ID = ""
	plain.Defaults.Template = unless(plain.Defaults.Template, api.DefaultTemplate)
	plain.Defaults.Language = unless(plain.Defaults.Language, api.DefaultLanguage)
	plain.Defaults.Priority = unless(plain.Defaults.Priority, api.PriorityLow)
	mark := hashJSON(&plain)

	batch, err := s.ledger.Batch(ctx, ref)
	switch {
	case err == nil && batch.Fingerprint() != mark:
		err = queue.ErrConflict
	case errors.Is(err, queue.ErrNotFound):
		if refusal := cmp.Or(callOf(ctx).overRate, s.permitDefaults(&request.Defaults), s.gate.admit("", jobOverheadBytes)); refusal != nil {
			return nil, refusal
		}
		err = s.ledger.CreateBatch(ctx, ref, mark, queue.BatchHead{Name: request.Name, Labels: request.Labels, Defaults: request.Defaults})
	}
	return s.batchAfter(ctx, ref, err)
}

// permitDefaults checks defaults against the template that they name. If they
// name none, each row may name its own.
func (s *Service) permitDefaults(defaults *api.BatchDefaults) *api.Error {
	if defaults.Template == "" {
		return nil
	}
	var sample api.JobRequest // without a command, which a policy could refuse
	if defaults.Language != "" {
		sample = api.JobRequest{Code: new("")}
	}
	_, refusal := s.plan(defaults.Apply(sample), origin{})
	if refusal != nil {
		refusal.Details.Field = "defaults." + refusal.Details.Field
	}
	return refusal
}

// GetBatch returns a batch: as soon as it is finished, or as it stands when the wait ends.
func (s *Service) GetBatch(ctx context.Context, ref queue.BatchRef, wait time.Duration) (*api.Batch, error) {
	var batch *queue.Batch
	err := s.poll(ctx, wait, func() (done bool, err error) {
		batch, err = s.ledger.Batch(ctx, ref)
		return err == nil && batch.State() == api.BatchFinished, err
	})
	if err != nil {
		return nil, explainBatch(ref, err)
	}
	return new(batch.Info(s.cfg.Retention)), nil
}

// poll calls look until it is done or fails, or the wait ends.
func (s *Service) poll(ctx context.Context, wait time.Duration, look func() (done bool, err error)) error {
	for start := time.Now(); ; {
		done, err := look()
		waited := time.Since(start)
		if done || err != nil || waited >= wait {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.stopping:
			return nil
		case <-time.After(min(max(waited/8, minBatchPoll), maxBatchPoll, wait-waited)):
		}
	}
}

// CloseBatch ends the adding of rows, and returns the batch.
func (s *Service) CloseBatch(ctx context.Context, ref queue.BatchRef) (*api.Batch, error) {
	return s.batchAfter(ctx, ref, s.ledger.CloseBatch(ctx, ref))
}

// CancelBatch ends the jobs that wait, asks workers to kill the others, and returns the batch.
func (s *Service) CancelBatch(ctx context.Context, ref queue.BatchRef) (*api.Batch, error) {
	err := s.ledger.CancelBatch(ctx, ref)
	if err == nil {
		err = s.ledger.WorkOnBatch(ctx, ref, s.store.Nudge)
		s.wakeOutbox()
	}
	return s.batchAfter(ctx, ref, err)
}

// RetryBatch gives a new job to each row that has ended lost, error or expired, or
// without its output, and returns the batch.
func (s *Service) RetryBatch(ctx context.Context, ref queue.BatchRef, round int) (*api.Batch, error) {
	if round < 1 {
		return nil, api.Invalid("round", "is %d", round).Suggest("Send the batch's round plus one.")
	}
	batch, err := s.ledger.Batch(ctx, ref)
	if err != nil {
		return nil, explainBatch(ref, err)
	}
	info := batch.Info(s.cfg.Retention)
	if rows := info.Retryable(); rows > 0 && round > info.Round {
		if err := s.permitRetry(ctx, batch); err != nil {
			return nil, err
		}
		if refusal := s.gate.admit("", int(rows)*jobOverheadBytes); refusal != nil {
			return nil, refusal
		}
	}
	switch err = s.ledger.RetryBatch(ctx, ref, round); {
	case err == nil:
		err = s.ledger.WorkOnBatch(ctx, ref, s.store.Nudge)
	case errors.Is(err, queue.ErrRound):
		err = api.Invalid("round", "is %d, but the batch has had %d", round, info.Round).Suggest("Send %d.", info.Round+1)
	case errors.Is(err, queue.ErrClosed):
		err = api.NewError(api.CodeBatchClosed, "batch %s is canceled, so it takes no retry", api.Quote(ref.ID))
	}
	return s.batchAfter(ctx, ref, err)
}

// ListBatches returns a page of a tenant's batches.
func (s *Service) ListBatches(ctx context.Context, tenant string, cursor int64, limit int) ([]api.Batch, int64, error) {
	batches, next, err := s.ledger.Batches(ctx, tenant, cursor, limit)
	infos := make([]api.Batch, len(batches))
	for i, batch := range batches {
		infos[i] = batch.Info(s.cfg.Retention)
	}
	return infos, next, err
}

// batchAfter returns a batch, unless the change to it failed with err.
func (s *Service) batchAfter(ctx context.Context, ref queue.BatchRef, err error) (*api.Batch, error) {
	if err != nil {
		return nil, explainBatch(ref, err)
	}
	return s.GetBatch(ctx, ref, 0)
}

func explainBatch(ref queue.BatchRef, err error) error {
	switch id := api.Quote(ref.ID); {
	case errors.Is(err, queue.ErrNotFound):
		return api.NewError(api.CodeBatchNotFound, "there is no batch %s", id)
	case errors.Is(err, queue.ErrExpired):
		return api.NewError(api.CodeBatchExpired, "batch %s has expired", id)
	case errors.Is(err, queue.ErrConflict):
		return api.NewError(api.CodeIDConflict, "the id %s belongs to a batch that differs from this one", id).At("id").
			Suggest("Use a new id, or send the first batch's name, labels and defaults unchanged.")
	}
	return err
}
