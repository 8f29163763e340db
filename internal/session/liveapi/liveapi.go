//go:build linux

// Package liveapi answers the calls of workerrpc that reach the processes of a session:
// their stdin, signals, terminals and ports.
package liveapi

import (
	"errors"
	"net/http"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/workerrpc"
)

// Handlers returns the handlers of those calls. visit and job find what a call names, or
// return an *api.Error. A job may be returned before it has started.
func Handlers(
	visit func(*workerrpc.Request) (s runner.Session, done func(), err error), job func(*workerrpc.Request) (*Job, error),
) map[workerrpc.Route]workerrpc.Handler {
	onJob := func(act func(*Job, http.ResponseWriter, *workerrpc.Request) error) workerrpc.Handler {
		return func(w http.ResponseWriter, r *workerrpc.Request) error {
			j, err := job(r)
			if err != nil {
				return err
			}
			return act(j, w, r)
		}
	}
	onPort := func(act func(conn runner.Port, port int, w http.ResponseWriter, r *http.Request) error) workerrpc.Handler {
		return func(w http.ResponseWriter, r *workerrpc.Request) error {
			port, refusal := api.ParsePort(r.PathValue("port"))
			if refusal != nil {
				return refusal
			}
			s, done, err := visit(r)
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
			return act(conn, port, w, r.Request)
		}
	}
	return map[workerrpc.Route]workerrpc.Handler{
		workerrpc.FeedJob:        onJob((*Job).serveStdin),
		workerrpc.SignalJob:      onJob((*Job).serveSignal),
		workerrpc.AttachTerminal: onJob((*Job).serveTerminal),
		workerrpc.ProxyPort:      onPort(serveHTTP),
		workerrpc.DialPort:       onPort(serveTCP),
	}
}

// interruptRead ends a read of the request's body.
func interruptRead(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now())
}
