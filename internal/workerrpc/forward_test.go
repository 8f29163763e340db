//go:build linux

package workerrpc_test

import (
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/internal/workerrpc"
)

// relayTo returns the URL of a relay to the worker "w", which has the handler. The path is
// the session's id. The header Worker names another worker, and Foreign marks a request for a port.
func relayTo(t testing.TB, handler http.HandlerFunc) string {
	conn, err := bus.Open(testenv.StartNATS(t).URL(), "test", testenv.Logger(t))
	testenv.Must(t, err)
	t.Cleanup(conn.Close)
	listener, err := conn.Listen("w")
	testenv.Must(t, err)
	worker := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	worker.Start()
	t.Cleanup(worker.Close)
	client := workerrpc.NewClient(conn.Dial, slog.New(slog.DiscardHandler))
	t.Cleanup(client.Close)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := workerrpc.Call{Route: workerrpc.AppendToFile, Target: workerrpc.Target{Worker: "w" + r.Header.Get("Worker"), Tenant: "team", ID: r.URL.Path[1:]}}
		if r.Header.Get("Foreign") != "" {
			call.Route, call.Port = workerrpc.ProxyPort, "80"
		}
		if refusal, ok := errors.AsType[*api.Error](client.Forward(w, r, call)); ok {
			w.WriteHeader(refusal.HTTPStatus())
			_ = json.NewEncoder(w).Encode(api.ErrorBody{Error: refusal})
		}
	}))
	t.Cleanup(front.Close)
	return front.URL
}

func TestARelayRepeatsNothingThatMayHaveHadAnEffect(t *testing.T) {
	var arrivals atomic.Int64
	url := relayTo(t, func(_ http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/v1/sessions/break/") {
			arrivals.Add(1)
			panic(http.ErrAbortHandler)
		}
	})
	send := func(method, path, header string) api.Code {
		request, err := http.NewRequest(method, url+path, nil)
		testenv.Must(t, err)
		request.Header.Set(header, "x")
		response, err := http.DefaultClient.Do(request)
		testenv.Must(t, err)
		defer response.Body.Close()
		body := api.ErrorBody{Error: new(api.Error)}
		_ = json.NewDecoder(response.Body).Decode(&body)
		return body.Error.Code
	}
	for _, c := range []struct {
		method, header string
		want           api.Code
		arrivals       int64
	}{
		{"POST", "Idempotency-Key", api.CodeCallInterrupted, 1},
		{"GET", "Foreign", api.CodeCallInterrupted, 1},
		{"POST", "Worker", api.CodeWorkerUnreachable, 0},
	} {
		send("GET", "/", "Fills-The-Pool")
		if got := send(c.method, "/break", c.header); got != c.want || arrivals.Swap(0) != c.arrivals {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestARelayStreamsBothWaysAndPassesOnABreak(t *testing.T) {
	url := relayTo(t, func(w http.ResponseWriter, r *http.Request) {
		connection := http.NewResponseController(w)
		_ = connection.EnableFullDuplex()
		_, _ = io.CopyN(w, r.Body, 4)
		_, _ = io.WriteString(w, r.Header.Get("Sandq-Tenant"))
		_ = connection.Flush()
		_, _ = io.Copy(io.Discard, r.Body)
		panic(http.ErrAbortHandler)
	})
	rest, feed := io.Pipe()
	defer feed.Close()
	response, err := http.Post(url, "", io.MultiReader(strings.NewReader("for "), rest))
	testenv.Must(t, err)
	defer response.Body.Close()
	early := make([]byte, len("for team"))
	if _, err := io.ReadFull(response.Body, early); err != nil || string(early) != "for team" {
		t.Errorf("got %q, %v", early, err)
	}
	testenv.Must(t, feed.Close())
	if _, err := io.ReadAll(response.Body); err == nil {
		t.Error("a reply that broke off looked whole")
	}
}

func BenchmarkRelay(b *testing.B) {
	const size = 256 << 20
	piece := make([]byte, 64<<10)
	url := relayTo(b, func(w http.ResponseWriter, _ *http.Request) {
		for range size / len(piece) {
			_, _ = w.Write(piece)
		}
	})
	b.SetBytes(size)
	for b.Loop() {
		response, err := http.Get(url)
		testenv.Must(b, err)
		if n, err := io.Copy(io.Discard, response.Body); n != size || response.Body.Close() != nil {
			b.Fatalf("got %d bytes, %v", n, err)
		}
	}
}
