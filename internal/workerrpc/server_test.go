package workerrpc

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/pathrule"
)

// serve returns a client whose every worker has these handlers, and their address.
func serve(t *testing.T, handlers map[Route]Handler) (client *Client, address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	log, address := slog.New(slog.DiscardHandler), listener.Addr().String()
	t.Cleanup(Serve(listener, handlers, log))
	client = NewClient(func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}, log)
	t.Cleanup(client.Close)
	return client, address
}

// These are the forms that the first release sends and reads.
func TestACallKeepsItsFormOnTheWire(t *testing.T) {
	target := Target{Worker: "w", Tenant: "team", ID: "id1"}
	noTerminal, ruled := target, target
	noTerminal.Policy.NoTerminal = true
	ruled.Policy.Paths = new(pathrule.Rules)
	for _, c := range []struct {
		call       Call
		uri, rules string
	}{
		{Call{Route: SyncSession, Target: target}, "/sync/id1", ""},
		{Call{Route: SnapshotSession, Target: target}, "/snapshot/id1", ""},
		{Call{Route: StatFile, Target: ruled, Query: "path=a%2Fb"}, "/v1/sessions/id1/files/stat?path=a%2Fb", ruled.Policy.Paths.Encode()},
		{Call{Route: FeedJob, Target: noTerminal, Query: "close=true"}, "/v1/jobs/id1/stdin?close=true&terminal=false", ""},
		{Call{Route: ProxyPort, Target: target, Port: "80", PortPath: "a%2Fb/%7Bid%7D/", Query: "x;y"}, "/v1/sessions/id1/ports/80/a%2Fb/%7Bid%7D/?x;y", ""},
		{Call{Route: DialPort, Target: target, Port: "80"}, "/v1/sessions/id1/tcp/80", ""},
	} {
		request := httptest.NewRequest(http.MethodGet, "/elsewhere?terminal=true", nil)
		request.Header.Set("Sandq-Tenant", "another")
		request.Header.Set("Sandq-Path-Rules", "the caller's")
		c.call.address(request)
		if request.URL.RequestURI() != c.uri || request.Header.Get("Sandq-Tenant") != "team" || request.Header.Get("Sandq-Path-Rules") != c.rules {
			t.Errorf("got %s with %v, want %s", request.URL.RequestURI(), request.Header, c.uri)
		}
	}
}

func TestAWorkerGetsTheTenantAndPolicyOfTheDispatcher(t *testing.T) {
	arrived := make(chan Target, 1)
	note := func(w http.ResponseWriter, r *Request) error {
		arrived <- Target{Worker: "w", Tenant: r.Tenant, ID: r.ID, Policy: r.Policy}
		return nil
	}
	client, _ := serve(t, map[Route]Handler{FeedJob: note, ProxyPort: note})
	for _, call := range []Call{
		{Route: FeedJob},
		{Route: FeedJob, Target: Target{Policy: Policy{NoTerminal: true, Paths: new(pathrule.Rules)}}},
		{Route: ProxyPort, Port: "80", Query: "terminal=false"}, // that query is the program's
	} {
		call.Target.Worker, call.Target.Tenant, call.Target.ID = "w", "team", "id1"
		reply := httptest.NewRecorder()
		if err := client.Forward(reply, httptest.NewRequest(http.MethodPost, "/", nil), call); err != nil || reply.Code != http.StatusOK {
			t.Fatalf("got %d, %v", reply.Code, err)
		}
		if got := <-arrived; !reflect.DeepEqual(got, call.Target) {
			t.Errorf("got %+v, want %+v", got, call.Target)
		}
	}
}

func TestAWorkersErrorComesBackWithItsCode(t *testing.T) {
	full := api.NewError(api.CodeStorageFull, "there is no room").RetryAfter(time.Second)
	client, _ := serve(t, map[Route]Handler{
		SyncSession:     func(http.ResponseWriter, *Request) error { return errors.New("an inner detail") },
		SnapshotSession: func(http.ResponseWriter, *Request) error { return full },
	})
	target := Target{Worker: "w", Tenant: "team", ID: "id1"}
	if _, err := client.Snapshot(t.Context(), target); !reflect.DeepEqual(err, full) {
		t.Errorf("got %#v", err)
	}
	refusal, _ := errors.AsType[*api.Error](client.Sync(t.Context(), target))
	if refusal == nil || refusal.Code != api.CodeCallInterrupted || strings.Contains(refusal.Message, "inner") {
		t.Errorf("got %v", refusal)
	}
}

func TestAWorkerTakesACallWithoutAVersionAndRefusesALaterOne(t *testing.T) {
	_, address := serve(t, map[Route]Handler{SyncSession: func(w http.ResponseWriter, _ *Request) error {
		Reply(w, struct{}{})
		return nil
	}})
	for version, want := range map[string]api.Code{"": "", "1": "", "2": api.CodeInternal} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+address+"/sync/id1", nil)
		if err != nil {
			t.Fatal(err)
		}
		if version != "" {
			request.Header.Set(versionHeader, version)
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		data, err := io.ReadAll(response.Body)
		body := api.ErrorBody{Error: new(api.Error)}
		if err := errors.Join(err, response.Body.Close(), json.Unmarshal(data, &body)); err != nil || body.Error.Code != want {
			t.Errorf("version %q got %s, %v", version, data, err)
		}
	}
}
