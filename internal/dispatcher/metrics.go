package dispatcher

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/telemetry"
)

type metrics struct {
	submissions, refusals, deaths metric.Int64Counter
}

func newMetrics(t *telemetry.Telemetry, g *gate) *metrics {
	gauge := func(name, description string, pick func(queue.Load) int64) {
		telemetry.Must(t.Meter.Int64ObservableGauge(name, metric.WithDescription(description),
			metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
				for group, load := range g.lastLoads() {
					o.Observe(pick(load), metric.WithAttributes(attribute.String("group", group)))
				}
				return nil
			})))
	}
	gauge("sandq.jobs.queued", "Jobs that wait, in the whole fleet.", func(l queue.Load) int64 { return l.Queued })
	gauge("sandq.jobs.running", "Jobs that run, in the whole fleet.", func(l queue.Load) int64 { return l.Running })
	gauge("sandq.fleet.slots", "Slots of the workers that take jobs.", func(l queue.Load) int64 { return l.Slots })
	counter := func(name, description string) metric.Int64Counter {
		return telemetry.Must(t.Meter.Int64Counter(name, metric.WithDescription(description)))
	}
	return &metrics{
		submissions: counter("sandq.dispatcher.submissions", "Jobs that this dispatcher accepted, repeats included."),
		refusals:    counter("sandq.dispatcher.refusals", "Requests that this dispatcher refused, by code."),
		deaths:      counter("sandq.dispatcher.worker_deaths", "Workers that this dispatcher declared dead."),
	}
}
