package queue

import (
	"context"
	"time"

	"github.com/sandq/sandq/internal/queue/script"
)

var retentionSweepScript = loadScript("retention_sweep")

// Retention forgets what is too old.
type Retention struct{ client connection }

// Sweep forgets what ended, and the blobs and snapshots that were last used,
// more than retention ago. It leaves the jobs of batches to Batches.CompletePendingWork.
func (r *Retention) Sweep(ctx context.Context, retention time.Duration) error {
	return runUntilDone(ctx, r.client, retentionSweepScript, script.Args{"retention_us": retention.Microseconds()})
}
