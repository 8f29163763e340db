package telemetry_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandq/sandq/internal/telemetry"
)

// report starts a service that records a span and a metric, and returns its log and its /metrics.
func report(t *testing.T) (log, metrics string) {
	t.Helper()
	var out bytes.Buffer
	service, err := telemetry.New(t.Context(), "test", must(telemetry.NewLogger(&out, "info", "text")))
	if err != nil {
		t.Fatal(err)
	}
	_, span := service.Tracer.Start(t.Context(), "step")
	span.End()
	service.Seconds("sandq.step", "A step.").Record(t.Context(), 1)
	scrape := httptest.NewRecorder()
	service.Metrics.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if err := service.Close(t.Context()); err != nil {
		t.Error(err)
	}
	return out.String(), scrape.Body.String()
}

func TestADisabledSDKExportsNothingButStillServesMetrics(t *testing.T) {
	var exports atomic.Int64
	collector := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		exports.Add(1)
		w.Header().Set("Connection", "close")
	}))
	defer collector.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
	for disabled, want := range map[string]int64{"true": 0, "TRUE": 0, "false": 2, "": 2} {
		t.Setenv("OTEL_SDK_DISABLED", disabled)
		_, metrics := report(t)
		if got := exports.Swap(0); got != want || !strings.Contains(metrics, "sandq_step") {
			t.Errorf("%q: %d exports, want %d; /metrics has %d bytes", disabled, got, want, len(metrics))
		}
	}
	t.Setenv("OTEL_SDK_DISABLED", "true")
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
	report(t)
}

func TestABadResourceAttributeIsLoggedAndTheOthersAreKept(t *testing.T) {
	for _, attributes := range []string{"team=evals,", "oops,team=evals"} {
		t.Setenv("OTEL_RESOURCE_ATTRIBUTES", attributes)
		log, metrics := report(t)
		if !strings.Contains(log, "OTEL_RESOURCE_ATTRIBUTES") || !strings.Contains(metrics, `team="evals"`) || !strings.Contains(metrics, `service_name="test"`) {
			t.Errorf("%q: the log is %q, and /metrics has %d bytes", attributes, log, len(metrics))
		}
	}
}
