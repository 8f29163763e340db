package dispatcher

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"golang.org/x/sync/semaphore"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/dashboard"
	"github.com/sandq/sandq/internal/telemetry"
)

const (
	shutdownTimeout = 10 * time.Second
	// idleTimeout outlasts the 600 s for which Google's load balancers keep a connection.
	// One that we closed first could meet a request, which would get a 502.
	idleTimeout = 11 * time.Minute
	// maxBufferedBytes bounds the large request bodies that are in memory at once.
	maxBufferedBytes = 4 * api.MaxRequestBytes
)

// server is the HTTP API.
type server struct {
	*Service
	buffered *semaphore.Weighted
	room     *room
}

// Serve answers HTTP until ctx ends. It then ends all waits and streams, which
// clients resume elsewhere, and lets other requests finish.
func (s *Service) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:           (&server{Service: s, buffered: semaphore.NewWeighted(maxBufferedBytes), room: newRoom()}).handler(),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: idleTimeout, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	s.stopWaits()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	_ = server.Shutdown(ctx) // Close cuts off whatever outlasts it
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return errors.Join(err, server.Close())
	}
	return server.Close()
}

func (s *server) handler() http.Handler {
	mux := http.NewServeMux()
	for _, r := range routes() {
		mux.Handle(r.method+" "+r.path, s.serve(r))
	}
	dashboard.Mount(mux)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		var allowed []string
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
			if _, pattern := mux.Handler(&http.Request{Method: method, URL: r.URL}); pattern != "/" {
				allowed = append(allowed, method)
			}
		}
		if allowed == nil {
			s.refuse(w, r, api.NewError(api.CodeRouteNotFound, "there is no route %s", api.Quote(r.URL.Path)))
			return
		}
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		s.refuse(w, r, api.NewError(api.CodeMethodNotAllowed, "%s takes %s, not %.20s", api.Quote(r.URL.Path), strings.Join(allowed, " and "), r.Method))
	})
	return s.restoreSlashes(mux)
}

func (s *server) serve(r route) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		c := &call{server: s, w: w, r: request, ctx: telemetry.Continue(request.Context(), request.Header.Get("Traceparent"))}
		c.out = &meteredReply{ResponseWriter: w, call: c}
		c.w = c.out
		defer c.out.release()
		var refusal *api.Error
		defer func() { c.auditEnd(r, refusal) }() // also after a reply that broke off
		defer c.letGo()
		err := c.check(r)
		// A tenant that is at its limit can still end what it waits for.
		if ends := strings.HasSuffix(r.path, "/cancel") || r.id == "deleteSession"; err == nil && !r.public && (!ends || c.query.Has("wait")) {
			var leave func()
			if leave, err = s.room.enter(c.caller.Tenant, s.cfg.MaxRequests); err == nil {
				defer leave()
			}
		}
		if err == nil && r.body == nil && r.method != "" {
			err = c.refuseBody()
		}
		if err == nil {
			defer c.bind()()
			c.auditStart(r)
			err = r.handle(c)
		} else {
			err = c.refuseUnread(err)
		}
		if err != nil {
			refusal = s.Explain(c.ctx, err)
			s.refuse(w, request, refusal)
		}
	}
}

// check finds the caller, and refuses a query that the route does not take.
func (c *call) check(r route) (err error) {
	if r.public {
		return nil
	}
	if err := c.authorize(r); err != nil {
		return err
	}
	if r.method == "" { // the route takes any, and its query is for a program in a session
		return nil
	}
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return api.NewError(api.CodeInvalidRequest, "the query is malformed: %.200s", err.Error()).Suggest("Write it as ?name=value&name=value.")
	}
	for _, name := range slices.Sorted(maps.Keys(c.query)) {
		if !slices.ContainsFunc(r.params, func(p param) bool { return p.name == name && p.in == inQuery }) {
			return api.NewError(api.CodeUnknownField, "the route has no query parameter %s", api.Quote(name)).At(strings.ToValidUTF8(name, ""))
		}
		if len(c.query[name]) > 1 {
			return api.Invalid(name, "is given twice").Suggest("Keep one of the two.")
		}
	}
	return nil
}

func (s *server) refuse(w http.ResponseWriter, r *http.Request, refusal *api.Error) {
	s.metrics.refusals.Add(r.Context(), 1, metric.WithAttributes(attribute.String("code", string(refusal.Code))))
	if refusal.Code == api.CodeUnauthenticated {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	if wait := refusal.Details.RetryAfterS; wait > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait))))
	}
	writeJSON(w, refusal.HTTPStatus(), api.ErrorBody{Error: refusal})
}
