//go:build linux

package worker

import (
	"context"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/warmpool"
	"github.com/sandq/sandq/internal/worker/imagecache"
	"github.com/sandq/sandq/internal/worker/slots"
)

type metrics struct {
	results   metric.Int64Counter
	wait, run metric.Float64Histogram
	// jobsRun counts the jobs outside sessions that have run.
	jobsRun atomic.Int64
	// stop ends the readings that need containerd.
	stop func()
}

// gauges has the parts whose state the metrics show.
type gauges struct {
	cfg      *Config
	slots    *slots.Scheduler
	pool     *warmpool.Pool[runner.Sandbox]
	images   *imagecache.Cache
	sessions *session.Keeper
	leaks    func(context.Context) (int, error)
}

func newMetrics(t *telemetry.Telemetry, of gauges) *metrics {
	by := func(key, value string) metric.MeasurementOption {
		return metric.WithAttributes(attribute.String(key, value))
	}
	gauge := func(name, description string, read func(metric.Int64Observer)) {
		telemetry.Must(t.Meter.Int64ObservableGauge(name, metric.WithDescription(description),
			metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
				read(o)
				return nil
			})))
	}
	gauge("sandq.worker.slots", "Slots, by state.", func(o metric.Int64Observer) {
		busy := of.slots.Busy()
		o.Observe(int64(busy), by("state", "busy"))
		o.Observe(int64(of.cfg.Slots-busy), by("state", "free"))
	})
	gauge("sandq.pool.sandboxes", "Sandboxes, by state.", func(o metric.Int64Observer) {
		s := of.pool.Stats()
		for state, n := range map[string]int{
			"starting": s.Starting, "ready": s.Ready, "leased": s.Leased, "resetting": s.Resetting, "destroying": s.Destroying,
		} {
			o.Observe(int64(n), by("state", state))
		}
	})
	gauge("sandq.worker.image_bytes", "Disk that images take.", func(o metric.Int64Observer) { o.Observe(of.images.DiskUsed()) })
	gauge("sandq.worker.sessions", "Sessions on this worker.", func(o metric.Int64Observer) { o.Observe(int64(of.sessions.Count())) })
	gauge("sandq.worker.session_memory_bytes", "Memory that sessions use.", func(o metric.Int64Observer) { o.Observe(of.sessions.MemoryUsed()) })
	gauge("sandq.worker.disk_free_bytes", "Free disk under the worker's folder.", func(o metric.Int64Observer) {
		if free, err := hostfs.FreeBytes(of.cfg.Dir); err == nil {
			o.Observe(free)
		}
	})
	telemetry.Must(t.Meter.Int64ObservableCounter("sandq.pool.leases", metric.WithDescription("Leases, by whether a sandbox was warm."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			s := of.pool.Stats()
			o.Observe(s.Hits, by("outcome", "hit"))
			o.Observe(s.Misses, by("outcome", "miss"))
			return nil
		})))
	leaked := telemetry.Must(t.Meter.Int64ObservableGauge("sandq.worker.leaked_sandboxes",
		metric.WithDescription("Sandboxes that nothing owns, or that cannot be destroyed, and of which something is left.")))
	m := &metrics{
		results: telemetry.Must(t.Meter.Int64Counter("sandq.worker.results", metric.WithDescription("Jobs that this worker finished, by status."))),
		wait:    t.Seconds("sandq.job.wait", "Time from a job's acceptance to its start."),
		run:     t.Seconds("sandq.job.run", "Wall time of a job's process."),
	}
	m.stop = t.Observe(func(ctx context.Context, o metric.Observer) {
		if n, err := of.leaks(ctx); err == nil {
			o.ObserveInt64(leaked, int64(n))
		}
	}, leaked)
	for _, status := range api.Statuses() {
		if status.Final() { // a rate misses the first result of a series that does not start at 0
			m.results.Add(context.Background(), 0, by("status", string(status)))
		}
	}
	return m
}

func (m *metrics) count(ctx context.Context, info *api.JobInfo) {
	m.results.Add(ctx, 1, metric.WithAttributes(attribute.String("status", string(info.Status))))
	if info.Attempts > 0 {
		m.wait.Record(ctx, info.QueueMS/1000)
		m.run.Record(ctx, info.RunMS/1000)
		if info.Session == "" {
			m.jobsRun.Add(1)
		}
	}
}
