package queue

import (
	"context"
	"time"

	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	retentionSweepScript = loadScript("retention_sweep")
	accountsSweepScript  = loadScript("accounts_sweep")
)

// Retention forgets what is too old.
type Retention struct{ client connection }

// Sweep forgets what ended, and the blobs and snapshots that were last used,
// more than retention ago. It leaves the jobs of batches to Batches.CompletePendingWork.
func (r *Retention) Sweep(ctx context.Context, retention time.Duration) error {
	return runUntilDone(ctx, r.client, retentionSweepScript, script.Args{"retention_us": retention.Microseconds()})
}

// SweepAccounts forgets how much slot time a tenant has had of a group, once it has been idle there for this long.
func (r *Retention) SweepAccounts(ctx context.Context, idle time.Duration) error {
	groups, err := redisOf(r.client).SMembers(ctx, keys.TimedGroups).Result()
	for _, group := range groups {
		if err := run(ctx, r.client, accountsSweepScript, script.Args{"group": group, "idle_us": idle.Microseconds()}).Err(); err != nil {
			return err
		}
	}
	return classify(err)
}
