//go:build linux

// Package calls answers a dispatcher's calls about a worker's sessions. It finds the session
// or job that a call names, and hands it to fileapi or liveapi.
package calls

import (
	"log/slog"
	"maps"
	"net/http"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/session/fileapi"
	"github.com/sandq/sandq/internal/session/liveapi"
	"github.com/sandq/sandq/internal/workerrpc"
)

// Server has what the calls need of a worker.
type Server struct {
	Sessions *session.Keeper
	// LiveJob finds a session's job that the worker holds. It may not have started.
	LiveJob func(queue.Ref) (*liveapi.Job, bool)
	Log     *slog.Logger
}

// Handlers returns the handler of every route of workerrpc.
func (s Server) Handlers() map[workerrpc.Route]workerrpc.Handler {
	handlers := map[workerrpc.Route]workerrpc.Handler{workerrpc.SyncSession: s.sync, workerrpc.SnapshotSession: s.snapshot}
	maps.Copy(handlers, liveapi.Handlers(s.visit, s.job))
	maps.Copy(handlers, fileapi.Handlers(s.visit, s.Log))
	return handlers
}

func refOf(r *workerrpc.Request) queue.Ref { return queue.Ref{Tenant: r.Tenant, ID: r.ID} }

// visit keeps a call's session from ending until done is called. An end aborts the call.
func (s Server) visit(r *workerrpc.Request) (_ runner.Session, done func(), err error) {
	kept, done, err := s.visitKept(r)
	if err != nil {
		return nil, nil, err
	}
	return kept.Cell(), done, nil
}

func (s Server) visitKept(r *workerrpc.Request) (_ *session.Kept, done func(), err error) {
	kept, err := s.Sessions.Get(r.Context(), refOf(r))
	if err == nil {
		done, err = kept.Visit(r.Context(), r.Abort)
	}
	return kept, done, err
}

func (s Server) job(r *workerrpc.Request) (*liveapi.Job, error) {
	if job, here := s.LiveJob(refOf(r)); here {
		return job, nil
	}
	return nil, api.NewError(api.CodeJobNotRunning, "job %s is not running", api.Quote(r.ID))
}

func (s Server) sync(w http.ResponseWriter, r *workerrpc.Request) error {
	if err := s.Sessions.Sync(r.Context(), refOf(r)); err != nil {
		return session.ExplainFailure(err)
	}
	workerrpc.Reply(w, struct{}{})
	return nil
}

func (s Server) snapshot(w http.ResponseWriter, r *workerrpc.Request) error {
	kept, done, err := s.visitKept(r)
	if err != nil {
		return session.ExplainFailure(err)
	}
	defer done()
	files, err := kept.Snapshot(r.Context())
	if err == nil {
		workerrpc.Reply(w, api.Blob{Digest: files.Digest, Size: files.Size})
	}
	return err
}
