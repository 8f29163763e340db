// Package telemetry sets up OpenTelemetry and logging. It keeps nothing global:
// each part of sandq is given what it reports to.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/version"
)

const (
	scope = "github.com/sandq/sandq"
	// readTimeout keeps one silent server from costing a scrape all its other metrics.
	readTimeout = 3 * time.Second
)

// Telemetry is where one service reports.
type Telemetry struct {
	Log    *slog.Logger
	Tracer trace.Tracer
	Meter  metric.Meter
	// Metrics serves all of Meter's instruments to Prometheus.
	Metrics http.Handler

	stops []func(context.Context) error
}

// New returns the telemetry of a service. Spans and metrics are exported over
// OTLP/HTTP if the standard OTEL_EXPORTER_OTLP_* variables name an endpoint. If not,
// a caller's trace context is still passed along.
func New(ctx context.Context, service string, log *slog.Logger) (*Telemetry, error) {
	// Without an instance id, a collector would mix up the counters of two processes.
	identity, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", service),
		attribute.String("service.version", version.String()), attribute.String("service.instance.id", api.NewID())),
		resource.WithHost(), resource.WithFromEnv())
	if err != nil { // the identity has all that could be read
		log.Warn("some attributes of this process are left out of its telemetry: write OTEL_RESOURCE_ATTRIBUTES as key=value,key=value", "error", err)
	}
	spans, err := exports("TRACES")
	if err != nil {
		return nil, err
	}
	metrics, err := exports("METRICS")
	if err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	options := []sdkmetric.Option{sdkmetric.WithResource(identity), sdkmetric.WithReader(reader)}
	if metrics {
		exporter, err := otlpmetrichttp.New(ctx)
		if err != nil {
			return nil, fmt.Errorf("set up the OTLP exporter of metrics: %w", err)
		}
		options = append(options, sdkmetric.WithReader(sdkmetric.NewPeriodicReader(&metricExporter{exporter, Trouble{Log: log, What: "export metrics"}})))
	}
	meters := sdkmetric.NewMeterProvider(options...)
	t := &Telemetry{
		Log: log, Tracer: noop.Tracer{}, Meter: meters.Meter(scope),
		Metrics: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		stops:   []func(context.Context) error{meters.Shutdown},
	}
	if spans {
		exporter, err := otlptracehttp.New(ctx)
		if err != nil {
			return nil, fmt.Errorf("set up the OTLP exporter of spans: %w", err)
		}
		tracers := sdktrace.NewTracerProvider(sdktrace.WithResource(identity), sdktrace.WithBatcher(&spanExporter{exporter, Trouble{Log: log, What: "export spans"}}))
		t.Tracer, t.stops = tracers.Tracer(scope), append(t.stops, tracers.Shutdown)
	}
	return t, nil
}

// Close exports what is left.
func (t *Telemetry) Close(ctx context.Context) (err error) {
	for _, stop := range t.stops {
		err = errors.Join(err, stop(ctx))
	}
	return err
}

// Must returns an instrument. Making one fails only for a malformed name.
func Must[T any](instrument T, err error) T {
	if err != nil {
		panic(err)
	}
	return instrument
}

// Seconds returns a histogram with buckets from a millisecond to an hour.
func (t *Telemetry) Seconds(name, description string) metric.Float64Histogram {
	return Must(t.Meter.Float64Histogram(name, metric.WithDescription(description), metric.WithUnit("s"),
		metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 30, 120, 600, 3600)))
}

// Observe calls read at each scrape or export, until stop is called. An instrument
// that read leaves alone is absent from that one.
func (t *Telemetry) Observe(read func(context.Context, metric.Observer), instruments ...metric.Observable) (stop func()) {
	registration := Must(t.Meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		read(ctx, o)
		return nil
	}, instruments...))
	return func() { _ = registration.Unregister() } // it has no way to fail
}
