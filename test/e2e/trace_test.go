//go:build linux

package e2e

import (
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

type span struct{ service, name, trace, parent string }

// receiver keeps the spans that it gets over OTLP, by id.
type receiver struct {
	mu    sync.Mutex
	spans map[string]span
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	w.Header().Set("Connection", "close")
	body, _ := io.ReadAll(request.Body)
	var export collector.ExportTraceServiceRequest
	if proto.Unmarshal(body, &export) != nil || request.URL.Path != "/v1/traces" {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, resource := range export.ResourceSpans {
		var service string
		for _, attribute := range resource.Resource.Attributes {
			if attribute.Key == "service.name" {
				service = attribute.Value.GetStringValue()
			}
		}
		for _, scope := range resource.ScopeSpans {
			for _, s := range scope.Spans {
				r.spans[hex.EncodeToString(s.SpanId)] = span{service, s.Name, hex.EncodeToString(s.TraceId), hex.EncodeToString(s.ParentSpanId)}
			}
		}
	}
}

// tree describes each span of a trace by its service, its name and its parent's.
func (r *receiver) tree(trace string) map[string]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	tree := map[string]bool{}
	for _, s := range r.spans {
		if s.trace == trace && s.service != "" {
			tree[fmt.Sprintf("%s: %s under %s", s.service, s.name, r.spans[s.parent].name)] = true
		}
	}
	return tree
}

func TestOneTraceLeadsFromTheCallerThroughRedisAndNATSToTheResult(t *testing.T) {
	const callerSpan = "b7ad6b7169203331"
	spans := &receiver{spans: map[string]span{callerSpan: {name: "the caller"}}}
	server := httptest.NewServer(spans)
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
	s := private(t, fmt.Sprintf("templates: {default: {image: {tarball: %q}}}",
		testenv.OCITarball(t, testenv.NewImage(t, testenv.ImageConfig{}, testenv.Probe(t, "/probe")))))

	want := map[string]bool{
		"sandq-dispatcher: submit under the caller": true, "sandq-worker: job under submit": true,
		"sandq-worker: prepare under job": true, "sandq-worker: run under job": true, "sandq-worker: publish under job": true,
		"sandq-dispatcher: deliver under publish": true,
	}
	// A waiter that happens to find the result in the ledger first has no span
	// for a delivery, so this may take more than one job.
	var traces []string
	defer func() { t.Log("the first trace is", spans.tree(traces[0])) }()
	testenv.Eventually(t, "a trace is whole", func() bool {
		trace := api.Digest([]byte(api.NewID()))[len("sha256:"):][:32]
		traces = append(traces, trace)
		job := decode[api.Job](t, s.call(t, "POST /v1/jobs?wait=5m", `{"argv": ["/probe", "cwd"]}`, "Traceparent: 00-"+trace+"-"+callerSpan+"-01"))
		expect(t, job, api.StatusSucceeded, "/work\n")
		for _, trace := range traces {
			if maps.Equal(spans.tree(trace), want) {
				return true
			}
		}
		return false
	})
	if metrics := string(s.call(t, "GET /metrics", "").body); !strings.Contains(metrics, fmt.Sprintf("sandq_dispatcher_submissions_total %d\n", len(traces))) {
		t.Errorf("after %d jobs the metrics are:\n%s", len(traces), metrics)
	}
}
