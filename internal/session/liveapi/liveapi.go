//go:build linux

// Package liveapi is the part of a worker's HTTP server that reaches the
// processes of a session: their stdin, signals, terminals and ports. Its callers
// are dispatchers, which have authenticated the tenant.
package liveapi

import (
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

// Register adds the routes. session and job find what a request names, or
// return an *api.Error. A job may be returned before it has started.
func Register(mux *http.ServeMux, session func(*http.Request) (s runner.Session, done func(), err error), job func(*http.Request) (*Job, error)) {
	onJob := func(act func(*Job, http.ResponseWriter, *http.Request) error) handler {
		return func(w http.ResponseWriter, r *http.Request) error {
			j, err := job(r)
			if err != nil {
				return err
			}
			return act(j, w, r)
		}
	}
	onPort := func(act func(conn runner.Port, port int, w http.ResponseWriter, r *http.Request) error) handler {
		return func(w http.ResponseWriter, r *http.Request) error {
			port, refusal := api.ParsePort(r.PathValue("port"))
			if refusal != nil {
				return refusal
			}
			s, done, err := session(r)
			if err != nil {
				return err
			}
			conn, err := s.Dial(r.Context(), port)
			done() // an open connection must not keep a session from ending
			if errors.Is(err, runner.ErrPortClosed) {
				return api.NewError(api.CodePortClosed, "nothing listens on port %d of the session", port)
			}
			if err != nil {
				return err
			}
			defer conn.Close()
			return act(conn, port, w, r)
		}
	}
	mux.Handle("POST /v1/jobs/{id}/stdin", onJob((*Job).serveStdin))
	mux.Handle("POST /v1/jobs/{id}/signal", onJob((*Job).serveSignal))
	mux.Handle("GET /v1/jobs/{id}/terminal", onJob((*Job).serveTerminal))
	mux.Handle("/v1/sessions/{id}/ports/{port}/{path...}", onPort(serveHTTP))
	mux.Handle("GET /v1/sessions/{id}/tcp/{port}", onPort(serveTCP))
}

type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	refusal, known := errors.AsType[*api.Error](err)
	if !known {
		refusal = api.NewError(api.CodeCallInterrupted, "the session's sandbox did not answer").
			Suggest("Get the session to see whether it still lives.")
	}
	if r.ContentLength != 0 {
		w.Header().Set("Connection", "close") // or the reply would wait for the rest of the body
	}
	if wait := refusal.Details.RetryAfterS; wait > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait))))
	}
	reply(w, refusal.HTTPStatus(), api.ErrorBody{Error: refusal})
}

func reply(w http.ResponseWriter, status int, v any) {
	body, _ := json.Marshal(v)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)+1))
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n')) // it fails only if the caller has gone
}

// interruptRead ends a read of the request's body.
func interruptRead(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now())
}
