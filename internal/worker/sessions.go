//go:build linux

package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/session"
)

// sessionStartTimeout bounds the making of a session, apart from the wait for its image.
const sessionStartTimeout = 10 * time.Minute

func (w *Worker) newKeeper() *session.Keeper {
	return session.NewKeeper(session.Config{
		WorkerID: w.cfg.ID, Ledger: w.ledger, Log: w.log, MemoryBytes: w.cfg.SessionMemoryMB << 20,
		Make: w.makeSession, Connect: w.connectSession,
		HoldImage: func(ctx context.Context, record *queue.SessionRecord) (func(), error) {
			base, err := w.gatherSession(ctx, record)
			if err != nil {
				return nil, err
			}
			return base.releaseImage, nil
		},
	}, w.runner.Sessions())
}

// gatherSession returns a session as a job that has its template and holds its image.
func (w *Worker) gatherSession(ctx context.Context, record *queue.SessionRecord) (*readyJob, error) {
	spec := &record.Spec
	base := &readyJob{
		spec:   &queue.Spec{Revision: spec.Revision, Image: spec.Image, Snapshot: spec.Snapshot, Env: spec.Env, User: spec.User, Limits: spec.Limits},
		inputs: &inputs{cache: w.cache, tenant: record.Ref.Tenant, beforeDownload: func() {}},
	}
	passing := func(err error) bool { return backend.Passing(err) || errors.Is(err, errCrowded) }
	return base, retry.While(ctx, passing, func() error { return w.gatherImage(ctx, base, func() {}) })
}

// makeSession takes a warm sandbox out of the pool for good.
func (w *Worker) makeSession(ctx context.Context, record *queue.SessionRecord) (runner.Session, error) {
	base, err := w.gatherSession(ctx, record)
	if err != nil {
		return nil, err
	}
	defer base.close(false)
	ctx, cancel := context.WithTimeout(ctx, sessionStartTimeout)
	defer cancel()
	if digest := base.spec.Snapshot; digest != "" {
		if err := retry.While(ctx, backend.Passing, func() error { return base.inputs.hold(ctx, digest) }); err != nil {
			return nil, api.NewError(api.CodeInputUnavailable, "cannot read the snapshot: %v", err).At("snapshot")
		}
	}
	leased, err := w.pool.Lease(ctx, base.kind, record.Ref.Tenant)
	if err != nil {
		w.health.suspect()
		return nil, err
	}
	w.becoming.Store(leased.Sandbox, nil)
	defer w.becoming.Delete(leased.Sandbox)
	leased.Detach()
	return leased.Sandbox.Keep(ctx, record.Ref.String(), base.first())
}

// sessionTickets takes the tickets of the jobs in this worker's sessions. There is
// at most one for each session, and only this worker can run them.
type sessionTickets struct{ *incarnation }

// AwaitRoom is part of queue.Consumer.
func (t sessionTickets) AwaitRoom(context.Context) int { return max(t.cfg.MaxSessions, 1) }

// Accept is part of queue.Consumer.
func (t sessionTickets) Accept(ticket queue.Ticket) {
	j := t.newJob(t.serving, ticket, t.capacity.admitBound())
	t.sessionJobs.Go(func() { j.serve(ticket) })
}

// awaitSessions returns once a draining worker has no reason to wait for its sessions.
func (in *incarnation) awaitSessions() {
	for in.cfg.SessionsOnStop == DrainSessions && in.sessions.Count() > 0 && in.running.Err() == nil {
		retry.Sleep(in.running, 50*time.Millisecond)
	}
}

// endSessions is called when no job is left.
func (in *incarnation) endSessions() {
	if in.cfg.SessionsOnStop == KeepSessions || errors.Is(context.Cause(in.running), queue.ErrFenced) {
		return
	}
	if err := in.sessions.Drain(in.reporting); err != nil {
		in.log.Warn("could not end the sessions in the ledger, which will find them lost instead", "error", err)
	}
}
