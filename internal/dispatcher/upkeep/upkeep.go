// Package upkeep owns a dispatcher's background passes. They declare silent workers dead,
// expire jobs, replace lost tickets, publish what the ledger has to tell, measure the stores,
// and forget what is past its retention. Every dispatcher runs all of them, and none is the leader.
package upkeep

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/telemetry"
)

// promptInterval is the interval of the passes that a caller may be waiting for.
const promptInterval = 250 * time.Millisecond

// Pass is work that is repeated.
type Pass struct {
	// What completes "cannot ..." in the log.
	What  string
	Every time.Duration
	Run   func(context.Context) error
	// wake, unless nil, starts the pass early.
	wake trigger
}

// trigger asks for a pass, unless one is asked for already.
type trigger chan struct{}

func newTrigger() trigger { return make(trigger, 1) }

func (t trigger) fire() {
	select {
	case t <- struct{}{}:
	default:
	}
}

// Start repeats the passes until stop is called, which waits for them. Each has a loop of
// its own, so that one which waits for NATS cannot hold up one which needs only Redis.
func Start(log *slog.Logger, passes []Pass) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var loops sync.WaitGroup
	for _, pass := range passes {
		loops.Go(func() { pass.repeat(ctx, log) })
	}
	return func() {
		cancel()
		loops.Wait()
	}
}

func (p Pass) repeat(ctx context.Context, log *slog.Logger) {
	ticker := time.NewTicker(p.Every)
	defer ticker.Stop()
	trouble := telemetry.Trouble{Log: log, What: p.What}
	for {
		err := p.Run(ctx)
		if ctx.Err() != nil {
			return
		}
		trouble.Note(err)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-p.wake:
		}
	}
}
