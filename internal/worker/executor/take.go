//go:build linux

package executor

import (
	"context"
	"time"

	"github.com/sandq/sandq/internal/queue"
)

// takeDelay is how long a take is put off, so that the claim can do it in the same write. That gains
// 11% in brief jobs a second. The ticket meanwhile keeps its place in its lane.
const takeDelay = 50 * time.Millisecond

// take is the request that makes this worker the holder of a job. A job whose ticket is
// not taken in time gets a new ticket, and may go to another worker.
type take struct {
	// job is nil if the take has already failed.
	job *queue.Preview
	// delay is set if the take was put off.
	delay   *time.Timer
	outcome chan error
}

// startTake does not wait if the ticket shows the job. A session's job waits even so,
// because preparing it changes the session. A failure abandons the job.
func startTake(ledger Ledger, job *Job) take {
	t := take{outcome: make(chan error, 1)}
	ask := func() (taken *queue.Preview) {
		err := job.askLedger(job.startCtx, func(ctx context.Context) error {
			record, spec, err := ledger.Take(ctx, job.ticket, job.incarnation, job.Token())
			if err == nil {
				taken = &queue.Preview{Head: record.Head, Spec: spec}
			}
			return err
		})
		job.taken.Store(err == nil)
		if err != nil {
			job.Abandon()
		}
		t.outcome <- err
		return taken
	}
	if job.ticket.Preview == nil || job.slots.InSession() || !claimCanTake {
		t.job = ask()
	} else {
		t.job, t.delay = job.ticket.Preview, time.AfterFunc(takeDelay, func() { ask() })
	}
	return t
}

func (t take) failed() bool { return t.job == nil }

// settle waits for the take. If the claim comes next and the take has not begun, it leaves it to the claim.
func (t take) settle(claimIsNext bool) error {
	if claimIsNext && t.delay != nil && t.delay.Stop() {
		return nil
	}
	return t.wait()
}

// wait puts the take off no longer.
func (t take) wait() error {
	if t.delay != nil && t.delay.Stop() {
		t.delay.Reset(0)
	}
	return <-t.outcome
}
