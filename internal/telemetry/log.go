package telemetry

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"go.opentelemetry.io/otel/trace"
)

// NewLogger returns a structured logger. A line that is logged with a span's
// context carries that span's trace id.
func NewLogger(w io.Writer, level, format string) (*slog.Logger, error) {
	var threshold slog.Level
	if err := threshold.UnmarshalText([]byte(level)); err != nil {
		return nil, fmt.Errorf("the log level is %q: use debug, info, warn or error", level)
	}
	options := &slog.HandlerOptions{Level: threshold}
	switch format {
	case "json":
		return slog.New(traceHandler{slog.NewJSONHandler(w, options)}), nil
	case "text":
		return slog.New(traceHandler{slog.NewTextHandler(w, options)}), nil
	}
	return nil, fmt.Errorf("the log format is %q: use json or text", format)
}

type traceHandler struct{ slog.Handler }

func (h traceHandler) Handle(ctx context.Context, record slog.Record) error {
	if span := trace.SpanContextFromContext(ctx); span.IsValid() {
		record.AddAttrs(slog.String("trace_id", span.TraceID().String()))
	}
	return h.Handler.Handle(ctx, record)
}

func (h traceHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return traceHandler{h.Handler.WithAttrs(attrs)}
}

func (h traceHandler) WithGroup(name string) slog.Handler {
	return traceHandler{h.Handler.WithGroup(name)}
}

// Trouble logs the start and the end of a run of failures, and nothing between.
// It is for one goroutine.
type Trouble struct {
	Log *slog.Logger
	// What completes "cannot ..." and "can ... again".
	What    string
	failing bool
}

// Note records the outcome of one try.
func (t *Trouble) Note(err error) {
	switch {
	case err != nil && !t.failing:
		t.Log.Warn("cannot "+t.What, "error", err)
	case err == nil && t.failing:
		t.Log.Info("can " + t.What + " again")
	}
	t.failing = err != nil
}
