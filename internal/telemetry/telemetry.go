// Package telemetry sets up OpenTelemetry and logging. It keeps nothing global:
// each part of sandq is given what it reports to.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

const scope = "github.com/sandq/sandq"

// Telemetry is where one service reports.
type Telemetry struct {
	Log    *slog.Logger
	Tracer trace.Tracer
	Meter  metric.Meter
	// Metrics serves all of Meter's instruments to Prometheus.
	Metrics http.Handler

	stops []func(context.Context) error
}

// New returns the telemetry of a service. Spans are exported over OTLP/HTTP if
// the standard OTEL_EXPORTER_OTLP_* variables name an endpoint. If not, a
// caller's trace context is still passed along.
func New(ctx context.Context, service string, log *slog.Logger) (*Telemetry, error) {
	identity, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", service)), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("read OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithResource(identity), sdkmetric.WithReader(reader))
	t := &Telemetry{
		Log: log, Tracer: noop.Tracer{}, Meter: meters.Meter(scope),
		Metrics: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		stops:   []func(context.Context) error{meters.Shutdown},
	}
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != "" || os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != "" {
		exporter, err := otlptracehttp.New(ctx)
		if err != nil {
			return nil, fmt.Errorf("set up the OTLP exporter: %w", err)
		}
		tracers := sdktrace.NewTracerProvider(sdktrace.WithResource(identity), sdktrace.WithBatcher(exporter))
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
