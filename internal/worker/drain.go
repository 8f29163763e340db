package worker

import (
	"context"
	"sync"

	"github.com/sandq/sandq/internal/wakeup"
)

// drainState passes an operator's drain or resume from the heartbeat to the intake.
type drainState struct {
	changed wakeup.Signal

	mu sync.Mutex
	// known is false until the first heartbeat has had its answer.
	known, drained bool
	// closeIntake is set from the intake's opening until it has stopped.
	closeIntake context.CancelFunc
}

func newDrainState() *drainState { return &drainState{changed: wakeup.New()} }

// set takes what the ledger says, and reports whether an operator has changed that.
func (d *drainState) set(drained bool) (changed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	changed = drained != d.drained
	if changed || !d.known {
		d.changed.Raise()
	}
	d.known, d.drained = true, drained
	if drained && d.closeIntake != nil {
		d.closeIntake()
	}
	return changed
}

// awaitOpen is called while the intake is stopped. It waits until the worker is not drained,
// and returns a context that ends with the next drain. It gives up when ctx ends.
func (d *drainState) awaitOpen(ctx context.Context) (_ context.Context, open bool) {
	for {
		if acceptCtx := d.open(ctx); acceptCtx != nil {
			return acceptCtx, true
		}
		select {
		case <-d.changed:
		case <-ctx.Done():
			return nil, false
		}
	}
}

func (d *drainState) open(ctx context.Context) (acceptCtx context.Context) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closeIntake = nil
	if d.known && !d.drained && ctx.Err() == nil {
		acceptCtx, d.closeIntake = context.WithCancel(ctx)
	}
	return acceptCtx
}

// intakeStopped reports whether a drain has stopped the intake, so that no more tickets will come.
func (d *drainState) intakeStopped() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.drained && d.closeIntake == nil
}
