//go:build linux

package executor

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/worker/imagecache"
	"github.com/sandq/sandq/internal/worker/inputs"
	"github.com/sandq/sandq/internal/worker/slots"
)

// crowdedPause is how long a job stays away that found too many others waiting for downloads.
const crowdedPause = 2 * time.Second

// Rejecter lets go of jobs that do not start here, and decides whose fault that is.
type Rejecter struct {
	WorkerID  string
	Ledger    Ledger
	Deliverer *Deliverer
	// Diagnose returns why no job at all can start on this machine, if that is so.
	Diagnose func(context.Context) error
	// RuntimeStartedAfter reports whether containerd has been started since a time.
	RuntimeStartedAfter func(time.Time) bool
	Log                 *slog.Logger
}

// cannotStart answers a failure to prepare a job that has been taken.
func (r *Rejecter) cannotStart(job *Job, err error) {
	job.slots.Yield()
	if permanent, ok := errors.AsType[permanentError](err); ok {
		r.fail(job, permanent.cause)
	} else if unusable, ok := errors.AsType[*inputs.UnusableError](err); ok {
		r.fail(job, unusable.Cause)
	} else if errors.Is(err, imagecache.ErrCrowded) {
		r.postpone(job, 0)
	} else if errors.Is(err, slots.ErrTooManyDownloads) {
		r.postpone(job, slots.MaxDownloadWait)
	} else if fault := r.workersFault(job, err); fault != nil {
		r.giveBack(job, fault)
	} else {
		r.setBack(job, err)
	}
}

// workersFault returns nil if the failure counts against the job. One of this worker's does
// not, or a single bad worker would turn a whole backlog into errors.
func (r *Rejecter) workersFault(job *Job, err error) error {
	if job.startCtx.Err() != nil || errors.Is(err, slots.ErrNoSlotSoon) || errors.Is(err, errSessionLeft) {
		return err
	}
	if !job.slots.InSession() {
		if fault := r.Diagnose(job.startCtx); fault != nil {
			return fault
		}
	}
	// The fault may have just passed. The image cache still answers with it for a while.
	if r.RuntimeStartedAfter(job.arrived.Add(-imagecache.FailureMemory)) {
		retry.Sleep(job.startCtx, imagecache.FailureMemory/4)
		return err
	}
	return nil
}

// giveBack lets another worker have the job.
func (r *Rejecter) giveBack(job *Job, why error) {
	job.slots.Yield()
	if errors.Is(why, queue.ErrNotHeld) {
		return
	}
	if job.startCtx.Err() == nil && !errors.Is(why, slots.ErrNoSlotSoon) && !errors.Is(why, errSessionLeft) {
		warn(r.Log, job, "giving a job back", why)
	}
	r.Deliverer.letGo(job, details{}, func(ctx context.Context) (*queue.Record, error) { return r.Ledger.Release(ctx, job.hold) })
}

// postpone is giveBack, but keeps the job from all workers for a moment. It has kept a slot empty for idle.
func (r *Rejecter) postpone(job *Job, idle time.Duration) {
	err := job.askLedger(job.deliverCtx, func(ctx context.Context) error { return r.Ledger.Postpone(ctx, job.hold, crowdedPause, idle) })
	if err != nil {
		warn(r.Log, job, "could not give a job back", err)
	}
}

// setBack is giveBack, but uses up one of the job's tries.
func (r *Rejecter) setBack(job *Job, err error) {
	cause, ok := errors.AsType[*api.Error](err)
	if !ok {
		cause = api.NewError(api.CodeSandboxFailed, "worker %s cannot prepare the job: %v", api.Quote(r.WorkerID), err)
	}
	warn(r.Log, job, "a job could not start", cause)
	r.Deliverer.letGo(job, details{}, func(ctx context.Context) (*queue.Record, error) { return r.Ledger.SetBack(ctx, job.hold, cause) })
}

// fail ends the job with the status error.
func (r *Rejecter) fail(job *Job, cause *api.Error) {
	r.Deliverer.letGo(job, details{}, func(ctx context.Context) (*queue.Record, error) {
		return r.Ledger.Finish(ctx, job.hold, api.StatusError, queue.Result{Error: cause})
	})
}
