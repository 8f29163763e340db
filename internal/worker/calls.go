//go:build linux

package worker

import (
	"sync"

	"github.com/sandq/sandq/internal/session/calls"
	"github.com/sandq/sandq/internal/workerrpc"
)

// serveCalls answers dispatchers, whose calls come over NATS, until stop is called.
func (w *Worker) serveCalls() (stop func(), err error) {
	listener, err := w.backend.Bus.Listen(w.cfg.ID)
	if err != nil {
		return nil, err
	}
	server := calls.Server{Sessions: w.sessions, LiveJob: w.executor.Preparer.Sessions.LiveJob, Log: w.log}
	return sync.OnceFunc(workerrpc.Serve(listener, server.Handlers(), w.log)), nil
}
