package router

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/metric/noop"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/testenv/keepalive"
)

// tokens knows the token "admin", with all scopes, and the token "reader".
type tokens struct{}

func (tokens) Identify(_ context.Context, token string) (auth.Identity, error) {
	switch token {
	case "admin":
		return auth.Identity{Tenant: token, Scopes: api.Scopes()}, nil
	case "reader":
		return auth.Identity{Tenant: token, Scopes: []string{api.ScopeRead}}, nil
	}
	return auth.Identity{}, api.NewError(api.CodeUnauthenticated, "the token is not known")
}

// newRouter allows each tenant one open request.
func newRouter(routes ...Route) *Router {
	log := slog.New(slog.DiscardHandler)
	access := control.NewAccess(tokens{}, control.NewQuotas(nil), log, slog.LevelInfo)
	return New(access, 1, &telemetry.Telemetry{Log: log, Meter: noop.Meter{}}, Protocol{Routes: routes})
}

func answerOK(_ context.Context, r *Request) error { return r.Reply(struct{}{}, nil) }

// send returns the code of a request's refusal, or "".
func send(t *testing.T, router *Router, token, method, target, body string) api.Code {
	t.Helper()
	request := httptest.NewRequest(method, target, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+token)
	reply := httptest.NewRecorder()
	router.ServeHTTP(reply, request)
	refusal := api.ErrorBody{Error: new(api.Error)}
	if err := json.Unmarshal(reply.Body.Bytes(), &refusal); err != nil {
		t.Fatalf("%s %s got %q: %v", method, target, reply.Body, err)
	}
	if code := refusal.Error.Code; code != "" && reply.Code != refusal.Error.HTTPStatus() {
		t.Errorf("%s came with the status %d", code, reply.Code)
	}
	return refusal.Error.Code
}

func TestARequestReachesItsHandlerOnlyIfItsRouteAllowsIt(t *testing.T) {
	router := newRouter(
		Route{Method: http.MethodGet, Path: "/unscoped", Handle: answerOK},
		Route{Method: http.MethodGet, Path: "/public", Public: true, Handle: answerOK},
		Route{Method: http.MethodPost, Path: "/jobs", Op: control.CancelJob, Params: []Param{InQuery("wait", "string", "")}, Handle: answerOK},
		Route{Method: http.MethodGet, Path: "/fails", Op: control.GetJob, Handle: func(context.Context, *Request) error { return io.ErrClosedPipe }},
	)
	for _, c := range []struct {
		token, method, target, body string
		want                        api.Code
	}{
		{"admin", "GET", "/unscoped", "", api.CodeScopeMissing},
		{"", "GET", "/public", "", ""},
		{"", "POST", "/jobs", "", api.CodeUnauthenticated},
		{"stranger", "POST", "/jobs", "", api.CodeUnauthenticated},
		{"reader", "POST", "/jobs?other=1", "not JSON", api.CodeScopeMissing},
		{"admin", "POST", "/jobs?wait=1s", "{}", ""},
		{"admin", "POST", "/jobs?other=1", "", api.CodeUnknownField},
		{"admin", "POST", "/jobs?wait=1s&wait=2s", "", api.CodeInvalidRequest},
		{"admin", "POST", "/jobs", `{"wait": 1}`, api.CodeUnknownField},
		{"admin", "GET", "/jobs", "", api.CodeMethodNotAllowed},
		{"admin", "GET", "/absent", "", api.CodeRouteNotFound},
		{"admin", "GET", "/fails", "", api.CodeInternal},
	} {
		if got := send(t, router, c.token, c.method, c.target, c.body); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestATenantAtItsLimitOfOpenRequestsCanStillEndWork(t *testing.T) {
	var router *Router
	whileOpen := func(ctx context.Context, r *Request) error {
		for _, c := range []struct {
			token, target string
			want          api.Code
		}{
			{"admin", "/get", api.CodeQuotaExceeded}, {"admin", "/cancel?wait=1s", api.CodeQuotaExceeded}, {"admin", "/cancel", ""}, {"reader", "/get", ""},
		} {
			if got := send(t, router, c.token, "GET", c.target, ""); got != c.want {
				t.Errorf("%+v: got %q", c, got)
			}
		}
		return answerOK(ctx, r)
	}
	router = newRouter(
		Route{Method: http.MethodGet, Path: "/hold", Op: control.GetJob, Handle: whileOpen},
		Route{Method: http.MethodGet, Path: "/get", Op: control.GetJob, Handle: answerOK},
		Route{Method: http.MethodGet, Path: "/cancel", Op: control.CancelJob, Params: []Param{InQuery("wait", "string", "")}, EndsWork: true, Handle: answerOK},
	)
	for _, target := range []string{"/hold", "/get"} {
		if got := send(t, router, "admin", "GET", target, ""); got != "" {
			t.Errorf("%s got %s", target, got)
		}
	}
}

func TestAnIdleConnectionOutlastsThatOfALoadBalancer(t *testing.T) {
	router := newRouter(Route{Method: http.MethodGet, Path: "/healthz", Public: true, Handle: answerOK})
	serve := func(ctx context.Context, listener net.Listener) error { return router.Serve(ctx, listener, func() {}) }
	if idle := keepalive.IdleTime(t, serve, "/healthz"); idle < 620*time.Second {
		t.Errorf("it is closed after %s", idle)
	}
}

func TestProgramsResultMayRepeatANameInAReply(t *testing.T) {
	const result = `{"1":"a","1":"b"}`
	reply := httptest.NewRecorder()
	writeJSON(reply, 200, api.Evaluation{Result: json.RawMessage(result)})
	var read api.Evaluation
	if err := json.Unmarshal(reply.Body.Bytes(), &read); err != nil || string(read.Result) != result {
		t.Errorf("got %s (%v)", reply.Body, err)
	}
}

func TestBodyThatTricklesPastItsDeadlineIsRefused(t *testing.T) {
	if _, err := (deadlineReader{strings.NewReader("x"), time.Now().Add(-time.Second)}).Read(make([]byte, 1)); err == nil {
		t.Error("it was read")
	}
}
