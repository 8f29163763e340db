// Package router is the HTTP server that the dispatcher's protocols share. It owns the route
// table, which fails closed, the bounds on requests and their bodies, and the one place where
// an error becomes an HTTP reply.
package router

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/telemetry"
)

const (
	shutdownTimeout = 10 * time.Second
	// idleTimeout outlasts the 600 s for which Google's load balancers keep a connection.
	// If we closed one first, that could race with a new request, which would get a 502.
	idleTimeout = 11 * time.Minute
)

// Router passes each request that is allowed to the handler of its route.
type Router struct {
	access    *control.Access
	protocols []Protocol
	mux       *http.ServeMux
	open      *openRequests
	bodies    *bodyMemory
	log       *slog.Logger
	refusals  metric.Int64Counter
}

// New returns a router on which a tenant may have maxRequests open at once.
func New(access *control.Access, maxRequests int, t *telemetry.Telemetry, protocols ...Protocol) *Router {
	r := &Router{
		access: access, protocols: protocols, mux: http.NewServeMux(), open: newOpenRequests(maxRequests), bodies: newBodyMemory(), log: t.Log,
		refusals: telemetry.Must(t.Meter.Int64Counter("sandq.dispatcher.refusals", metric.WithDescription("Requests that this dispatcher refused, by code."))),
	}
	for _, protocol := range protocols {
		for _, route := range protocol.Routes {
			r.mux.HandleFunc(route.Method+" "+route.Path, func(w http.ResponseWriter, request *http.Request) { r.serve(&route, w, request) })
		}
		if protocol.Mount != nil {
			protocol.Mount(r.mux)
		}
	}
	r.mux.HandleFunc("/", r.serveUnknown)
	return r
}

// Serve answers HTTP until ctx ends. It then calls endWaits, which must end all waits and
// streams, and lets other requests finish.
func (r *Router) Serve(ctx context.Context, listener net.Listener, endWaits func()) error {
	server := &http.Server{
		Handler: r, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: idleTimeout, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(r.log.Handler(), slog.LevelWarn),
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	endWaits()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	_ = server.Shutdown(ctx) // Close cuts off whatever outlasts it
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return errors.Join(err, server.Close())
	}
	return server.Close()
}

func (r *Router) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	for _, protocol := range r.protocols {
		if protocol.RepairPath == nil {
			continue
		}
		if repaired := protocol.RepairPath(request.Context(), request.URL.EscapedPath()); repaired != "" {
			request = request.Clone(request.Context())
			request.URL.RawPath = repaired
			break
		}
	}
	r.mux.ServeHTTP(w, request)
}

func (r *Router) serve(route *Route, w http.ResponseWriter, httpRequest *http.Request) {
	ctx := telemetry.Continue(httpRequest.Context(), httpRequest.Header.Get("Traceparent"))
	request := &Request{HTTP: httpRequest, Writer: w, bodies: r.bodies, protocols: r.protocols}
	defer request.releaseMemory()
	refuse := func(err error) { r.writeError(ctx, w, r.access.Refuse(ctx, request.Caller, route.Op, err)) }

	leave, err := r.identify(ctx, route, request)
	if err == nil {
		defer leave()
		err = request.checkNoBody(route)
	}
	if err != nil {
		request.CloseIfBodyIsEndless()
		refuse(err)
		return
	}
	if request.Caller != nil {
		// The request ends if its token is revoked meanwhile.
		var unbind func()
		ctx, unbind = request.Caller.Bind(ctx)
		defer unbind()
	}
	if err := route.Handle(ctx, request); err != nil {
		refuse(err)
	}
}

// identify finds the caller, and refuses all that can be refused without reading the body.
// The request counts as open until leave is called.
func (r *Router) identify(ctx context.Context, route *Route, request *Request) (leave func(), err error) {
	if route.Public {
		return func() {}, nil
	}
	token := bearerToken(route, request.HTTP)
	if token == "" {
		return nil, api.NewError(api.CodeUnauthenticated, "the request has no bearer token")
	}
	caller, err := r.access.Authenticate(ctx, token, request.HTTP.RemoteAddr)
	if err != nil {
		return nil, err
	}
	request.Caller = caller
	request.Writer = &budgetedWriter{ResponseWriter: request.Writer, memory: caller.Reply()}
	if err := r.access.Authorize(caller, route.Op); err != nil {
		return nil, err
	}
	if err := request.parseQuery(route); err != nil {
		return nil, err
	}
	if route.EndsWork && !request.Query.Has("wait") {
		return func() {}, nil
	}
	return r.open.enter(caller.Tenant())
}

// bearerToken returns "" if the request has none.
func bearerToken(route *Route, request *http.Request) string {
	if route.TokenInPath {
		return strings.TrimSpace(request.PathValue("token"))
	}
	scheme, token, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

func (r *Router) serveUnknown(w http.ResponseWriter, request *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if _, pattern := r.mux.Handler(&http.Request{Method: method, URL: request.URL}); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	path := api.Quote(request.URL.Path)
	if allowed == nil {
		r.writeError(request.Context(), w, api.NewError(api.CodeRouteNotFound, "there is no route %s", path))
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	r.writeError(request.Context(), w, api.NewError(api.CodeMethodNotAllowed, "%s takes %s, not %.20s", path, strings.Join(allowed, " and "), request.Method))
}

// writeError is how every refusal becomes an HTTP reply.
func (r *Router) writeError(ctx context.Context, w http.ResponseWriter, refusal *api.Error) {
	r.refusals.Add(ctx, 1, metric.WithAttributes(attribute.String("code", string(refusal.Code))))
	if refusal.Code == api.CodeUnauthenticated {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	if wait := refusal.Details.RetryAfterS; wait > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait))))
	}
	writeJSON(w, refusal.HTTPStatus(), api.ErrorBody{Error: refusal})
}
