package fleetstatus

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/telemetry"
)

// groupGauges are the metrics that have one series for each group.
var groupGauges = []struct {
	name, description string
	read              func(*api.GroupStatus) int64
}{
	{"sandq.jobs.queued", "Jobs that wait.", func(g *api.GroupStatus) int64 { return g.Queued }},
	{"sandq.jobs.capped", "Queued jobs that their tenants' caps hold back.", func(g *api.GroupStatus) int64 { return g.Capped }},
	{"sandq.jobs.out_of_room", "Queued jobs whose tenants have no room for their output.", func(g *api.GroupStatus) int64 { return g.OutOfRoom }},
	{"sandq.jobs.running", "Jobs that run.", func(g *api.GroupStatus) int64 { return g.Running }},
	{"sandq.fleet.slots", "Slots of the workers that take jobs.", func(g *api.GroupStatus) int64 { return g.Slots }},
	{"sandq.fleet.sessions", "Sessions on live workers.", func(g *api.GroupStatus) int64 { return g.Sessions }},
	{"sandq.fleet.workers_wanted", "How many workers an autoscaler should run.", func(g *api.GroupStatus) int64 { return int64(g.WorkersWanted) }},
}

// ExportMetrics reports the whole fleet until stop is called. While Redis does not
// answer it reports nothing, because an autoscaler would act on an old value or a zero.
func (c *Census) ExportMetrics(t *telemetry.Telemetry) (stop func()) {
	meter := t.Meter
	var all []metric.Observable
	gauge := func(name, description string) metric.Int64Observable {
		instrument := telemetry.Must(meter.Int64ObservableGauge(name, metric.WithDescription(description)))
		all = append(all, instrument)
		return instrument
	}
	var byGroup []metric.Int64Observable
	for _, g := range groupGauges {
		byGroup = append(byGroup, gauge(g.name, g.description))
	}
	workers := gauge("sandq.fleet.workers", "Live workers, by state.")
	used, limit := gauge("sandq.storage.used_bytes", "What a store holds."), gauge("sandq.storage.limit_bytes", "What a store may hold.")
	age := telemetry.Must(meter.Float64ObservableGauge("sandq.backlog.age", metric.WithUnit("s"), metric.WithDescription("The age of the oldest queued job.")))
	results := telemetry.Must(meter.Int64ObservableCounter("sandq.fleet.results", metric.WithDescription("Results in the whole fleet, by status.")))

	return t.Observe(func(ctx context.Context, o metric.Observer) {
		status, err := c.Status(ctx)
		if err != nil {
			return // the upkeep logs an outage
		}
		for _, g := range status.Groups {
			group := attribute.String("group", g.Name)
			for i, instrument := range byGroup {
				o.ObserveInt64(instrument, groupGauges[i].read(&g), metric.WithAttributes(group))
			}
			o.ObserveFloat64(age, g.BacklogAgeS, metric.WithAttributes(group))
			for state, n := range g.Workers {
				o.ObserveInt64(workers, int64(n), metric.WithAttributes(group, attribute.String("state", string(state))))
			}
			for status, n := range g.Results {
				o.ObserveInt64(results, n, metric.WithAttributes(group, attribute.String("status", string(status))))
			}
		}
		for _, store := range status.Storage {
			name := metric.WithAttributes(attribute.String("store", store.Name))
			o.ObserveInt64(used, store.UsedBytes, name)
			o.ObserveInt64(limit, store.LimitBytes, name)
		}
	}, append(all, age, results)...)
}
