package upkeep

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/telemetry"
)

// accountIdleTime is how long the slot time that a tenant has had still counts once it has no job.
const accountIdleTime = 5 * time.Minute

// Reaper acts on all that has run out of time.
type Reaper struct {
	Ledger  *queue.Ledger
	Objects *blobs.Objects
	// Nudge tells a worker that the ledger has news for it.
	Nudge func(incarnation string)
	Log   *slog.Logger
	Meter metric.Meter

	WorkerExpiry, SessionGrace, Retention time.Duration
}

// Passes returns the reaper's work.
func (r Reaper) Passes() []Pass {
	deaths := telemetry.Must(r.Meter.Int64Counter("sandq.dispatcher.worker_deaths", metric.WithDescription("Workers that this dispatcher declared dead.")))
	deaths.Add(context.Background(), 0) // a rate misses the first event of a series that does not start at 0
	return []Pass{
		{What: "look for dead workers", Every: promptInterval, Run: func(ctx context.Context) error { return r.reapWorkers(ctx, deaths) }},
		{What: "expire and retry jobs", Every: promptInterval, Run: r.Ledger.Jobs.FireTimers},
		{What: "replace lost tickets", Every: 2 * promptInterval, Run: r.Ledger.Tickets.Repair},
		{What: "pause, hibernate, wake and end sessions", Every: promptInterval, Run: func(ctx context.Context) error { return r.Ledger.Sessions.FireTimers(ctx, r.Nudge) }},
		{What: "forget old jobs", Every: time.Second, Run: func(ctx context.Context) error { return r.Ledger.Retention.Sweep(ctx, r.Retention) }},
		{What: "cancel, retry and delete batches", Every: 2 * promptInterval, Run: func(ctx context.Context) error { return r.Ledger.Batches.CompletePendingWork(ctx, r.Nudge) }},
		{What: "delete unused objects", Every: time.Second, Run: r.Objects.EmptyTrash},
		{What: "delete stray bytes", Every: min(r.Retention, time.Hour), Run: r.Objects.DeleteStrays},
		{What: "delete output that is past its retention_s", Every: time.Second, Run: r.Ledger.Deletions.DeleteExpiredOutput},
		{What: "forget the slot time of idle tenants", Every: min(r.Retention, time.Minute), Run: func(ctx context.Context) error {
			return r.Ledger.Retention.SweepAccounts(ctx, min(r.Retention, accountIdleTime))
		}},
		{What: "count usage", Every: 10 * time.Second, Run: func(ctx context.Context) error { return r.Ledger.Usage.Sample(ctx, "") }},
	}
}

func (r Reaper) reapWorkers(ctx context.Context, deaths metric.Int64Counter) error {
	ids, err := r.Ledger.Workers.ReapSilent(ctx, r.WorkerExpiry, r.SessionGrace)
	for _, id := range ids {
		r.Log.Warn("declared a worker dead", "worker", id, "silent_for", r.WorkerExpiry)
		deaths.Add(ctx, 1)
	}
	return err
}
