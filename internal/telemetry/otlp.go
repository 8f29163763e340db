package telemetry

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// exports reports whether the standard variables ask for a signal, TRACES or METRICS, over OTLP.
func exports(signal string) (bool, error) {
	if strings.EqualFold(strings.TrimSpace(os.Getenv("OTEL_SDK_DISABLED")), "true") {
		return false, nil
	}
	setting := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	if setting("ENDPOINT") == "" || os.Getenv("OTEL_"+signal+"_EXPORTER") == "none" {
		return false, nil
	}
	if setting("PROTOCOL") == "grpc" {
		return false, errors.New("the OTLP protocol is grpc, but sandq exports over HTTP: " +
			"set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, and the endpoint to the collector's HTTP port, usually 4318")
	}
	return true, nil
}

// metricExporter and spanExporter log an outage once. The SDK would print each
// failure, and not in the log's format. It never overlaps two exports.
type metricExporter struct {
	sdkmetric.Exporter
	trouble Trouble
}

func (e *metricExporter) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	e.trouble.Note(e.Exporter.Export(ctx, metrics))
	return nil
}

type spanExporter struct {
	sdktrace.SpanExporter
	trouble Trouble
}

func (e *spanExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	e.trouble.Note(e.SpanExporter.ExportSpans(ctx, spans))
	return nil
}
