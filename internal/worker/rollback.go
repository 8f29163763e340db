//go:build linux

package worker

import (
	"sync"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
)

// mendRollbacks settles the jobs that the ledger has on this worker after it let go
// of them, which would else be running for ever: Redis has refused their ends for
// good, or is unsafe and has dropped them. An unsafe Redis can also leave sessions
// that only one side knows.
func (in *incarnation) mendRollbacks(tokens *sync.Map) {
	has := func(token string) bool {
		_, found := tokens.Load(token)
		return found
	}
	for known := ""; retry.Sleep(in.reporting, queue.HeartbeatInterval); {
		// Heartbeats report an outage.
		if lost, _ := in.ledger.Disown(in.reporting, in.id, has); lost > 0 {
			in.log.Error("Redis has refused or forgotten results, so their jobs are lost", "jobs", lost)
		}
		if !in.cfg.AllowUnsafeRedis {
			continue
		}
		if history, err := in.ledger.History(in.reporting); err == nil && history != known && in.sessions.Reconcile(in.reporting) == nil {
			known = history
		}
	}
}
