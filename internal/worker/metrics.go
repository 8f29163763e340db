//go:build linux

package worker

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/telemetry"
)

type metrics struct {
	results   metric.Int64Counter
	wait, run metric.Float64Histogram
}

func newMetrics(t *telemetry.Telemetry, w *Worker) *metrics {
	by := func(key, value string) metric.ObserveOption {
		return metric.WithAttributes(attribute.String(key, value))
	}
	telemetry.Must(t.Meter.Int64ObservableGauge("sandq.worker.slots", metric.WithDescription("Slots, by state."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			busy := w.capacity.busySlots()
			o.Observe(int64(busy), by("state", "busy"))
			o.Observe(int64(w.cfg.Slots-busy), by("state", "free"))
			return nil
		})))
	telemetry.Must(t.Meter.Int64ObservableGauge("sandq.pool.sandboxes", metric.WithDescription("Sandboxes, by state."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			s := w.pool.Stats()
			for state, n := range map[string]int{
				"starting": s.Starting, "ready": s.Ready, "leased": s.Leased, "resetting": s.Resetting, "destroying": s.Destroying,
			} {
				o.Observe(int64(n), by("state", state))
			}
			return nil
		})))
	telemetry.Must(t.Meter.Int64ObservableCounter("sandq.pool.leases", metric.WithDescription("Leases, by whether a sandbox was warm."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			s := w.pool.Stats()
			o.Observe(s.Hits, by("outcome", "hit"))
			o.Observe(s.Misses, by("outcome", "miss"))
			return nil
		})))
	telemetry.Must(t.Meter.Int64ObservableGauge("sandq.worker.image_bytes", metric.WithDescription("Disk that images take."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(w.stock.diskUsed())
			return nil
		})))
	return &metrics{
		results: telemetry.Must(t.Meter.Int64Counter("sandq.worker.results", metric.WithDescription("Jobs that this worker finished, by status."))),
		wait:    t.Seconds("sandq.job.wait", "Time from a job's acceptance to its start."),
		run:     t.Seconds("sandq.job.run", "Wall time of a job's process."),
	}
}

func (m *metrics) finished(ctx context.Context, info *api.JobInfo) {
	m.results.Add(ctx, 1, metric.WithAttributes(attribute.String("status", string(info.Status))))
	if info.Attempts > 0 {
		m.wait.Record(ctx, info.QueueMS/1000)
		m.run.Record(ctx, info.RunMS/1000)
	}
}
