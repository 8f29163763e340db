//go:build linux

package direct

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/verdict"
)

// AllRuns stands for every process of the sandbox, in place of a run.
const AllRuns = ""

// Tracker implements guestsession.Tracker and guestsession.Freezer by asking a direct guest, which has
// no cgroup for each run.
type Tracker struct {
	guest      *guestclient.Pool
	onlyJob    bool
	unthrottle func() (restore func())
	frozen     atomic.Bool
}

// NewTracker returns the tracker of a session. onlyJob says that the session ends with its one job.
// unthrottle, unless nil, lifts the session's limit of CPUs while processes are slow to die.
func NewTracker(guest *guestclient.Pool, onlyJob bool, unthrottle func() (restore func())) *Tracker {
	return &Tracker{guest: guest, onlyJob: onlyJob, unthrottle: unthrottle}
}

func (t *Tracker) ask(ctx context.Context, op wire.ProcessOp, run string) (wire.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, verdict.KillGrace)
	defer cancel()
	return t.guest.CallOnce(ctx, wire.SessionCall{Processes: op, Run: run})
}

// Measure returns what the processes of a run have used.
func (t *Tracker) Measure(run string) (wire.Usage, error) {
	reply, err := t.ask(context.Background(), wire.Measure, run)
	if err != nil || reply.Usage == nil {
		return wire.Usage{}, errors.Join(errors.New("the guest did not say what the job has used"), err)
	}
	usage := *reply.Usage
	usage.CPU = max(usage.CPU, 0)
	usage.Memory = max(usage.Memory, 0)
	return usage, nil
}

// KillLargest kills the process that has the most memory, and reports whether there was one.
func (t *Tracker) KillLargest(ctx context.Context) (bool, error) {
	reply, err := t.ask(ctx, wire.KillLargest, AllRuns)
	return reply.Done, err
}

// Open has nothing to prepare.
func (t *Tracker) Open(string) ([]int, error) { return nil, nil }

// List returns nothing, since no run needs a Forget.
func (t *Tracker) List() []string { return nil }

// Forget has nothing to free.
func (t *Tracker) Forget(string) bool { return true }

// CPUTime implements guestsession.Tracker.
func (t *Tracker) CPUTime(run string) (time.Duration, error) {
	usage, err := t.Measure(run)
	return usage.CPU, err
}

// MemoryKills returns 0. A runtime that calls KillLargest counts its own victims.
func (t *Tracker) MemoryKills(string) int64 { return 0 }

// Kill implements guestsession.Tracker. It also takes AllRuns.
func (t *Tracker) Kill(ctx context.Context, run string, spareFirst bool) error {
	if t.onlyJob {
		run = AllRuns // so the job cannot hide a process by changing its tag
	}
	op := wire.KillAll
	if spareFirst {
		op = wire.KillChildren
	}
	for round := 0; ; round++ {
		if reply, err := t.ask(ctx, op, run); err != nil || reply.Done {
			return err
		}
		if ctx.Err() != nil {
			return fmt.Errorf("processes would not end: %w", context.Cause(ctx))
		}
		if round == 1 && t.unthrottle != nil {
			restore := t.unthrottle()
			defer restore()
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// Disown implements guestsession.Tracker. The children then belong to no run.
func (t *Tracker) Disown(run string) string {
	_, _ = t.ask(context.Background(), wire.Disown, run) // a child that it misses merely counts as the next job's
	return ""
}

// SetFrozen implements guestsession.Freezer. It returns once the guest finds nothing left to do.
func (t *Tracker) SetFrozen(frozen bool) error {
	op := wire.Thaw
	if frozen {
		op = wire.Freeze
	}
	deadline := time.Now().Add(verdict.KillGrace)
	for time.Now().Before(deadline) {
		if reply, err := t.ask(context.Background(), op, AllRuns); err != nil || reply.Done {
			t.frozen.Store(frozen)
			return err
		}
		time.Sleep(time.Millisecond)
	}
	return errors.New("its processes would not stop")
}

// Frozen implements guestsession.Freezer.
func (t *Tracker) Frozen() bool { return t.frozen.Load() }
