package control

import (
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/storageerr"
	"github.com/sandq/sandq/internal/workerrpc"
)

// Workers makes the calls to a session's worker that are safe to repeat.
type Workers interface {
	Sync(ctx context.Context, session workerrpc.Target) error
	Snapshot(ctx context.Context, session workerrpc.Target) (api.Blob, error)
}

// sessionSyncer keeps a session's worker in step with the ledger. The ledger is changed
// first, and the worker is then asked to make the session match its record.
type sessionSyncer struct {
	ledger    *queue.Ledger
	workers   Workers
	publisher Publisher
}

// sessionChange is a method of the ledger that returns a session's record as it leaves it.
type sessionChange func(context.Context, queue.Ref) (*queue.SessionRecord, error)

// liveSession reads a session, and refuses one that has ended.
func liveSession(ctx context.Context, sessions sessionReader, ref queue.Ref) (*queue.SessionRecord, error) {
	session, err := sessions.Get(ctx, ref)
	if err != nil {
		return nil, explainSession(ref.ID, err)
	}
	return session, requireLive(session)
}

func requireLive(session *queue.SessionRecord) error {
	switch session.State() {
	case api.SessionLost:
		return api.NewError(api.CodeSessionLost, "session %s was lost (%s)", api.Quote(session.Ref.ID), session.Reason).At("session")
	case api.SessionEnded:
		return api.NewError(api.CodeSessionEnded, "session %s has ended (%s)", api.Quote(session.Ref.ID), session.Reason).At("session")
	}
	return nil
}

func targetOf(session *queue.SessionRecord) workerrpc.Target {
	return workerrpc.Target{Worker: session.Worker, Tenant: session.Ref.Tenant, ID: session.Ref.ID}
}

// sync has a session's worker act on its record now, and returns the record as
// it then stands. That the session has ended outweighs any failure of the call.
func (s *sessionSyncer) sync(ctx context.Context, session *queue.SessionRecord) (*queue.SessionRecord, error) {
	var failure error = workerrpc.Unreachable(session.Worker)
	if session.Incarnation != "" {
		failure = s.workers.Sync(ctx, targetOf(session))
	}
	session, err := s.ledger.Sessions.Get(ctx, session.Ref)
	if err == nil && !session.State().Final() {
		err = failure
	}
	return session, err
}

// apply changes a live session, and waits until its worker has followed.
func (s *sessionSyncer) apply(ctx context.Context, ref queue.Ref, change sessionChange) (*queue.SessionRecord, error) {
	session, err := change(ctx, ref)
	if errors.Is(err, queue.ErrSessionBusy) {
		return nil, api.NewError(api.CodeSessionBusy, "session %s is starting, or has a job that is not final", api.Quote(ref.ID))
	}
	if err == nil && !session.State().Final() {
		s.publisher.SessionEventsDue()
		session, err = s.sync(ctx, session)
	}
	if err != nil {
		return nil, explainSession(ref.ID, err)
	}
	return session, requireLive(session)
}

// reach returns where a live session takes calls, once it has started. With wake, it also ends a pause.
func (s *sessionSyncer) reach(ctx context.Context, session *queue.SessionRecord, wake bool) (_ workerrpc.Target, err error) {
	switch {
	case session.Incarnation == "":
		err = workerrpc.Unreachable(session.Worker)
	case session.Paused && wake:
		session, err = s.apply(ctx, session.Ref, s.ledger.Sessions.Wake)
	case session.Starting:
		session, err = s.apply(ctx, session.Ref, s.ledger.Sessions.Get)
	}
	if err != nil {
		return workerrpc.Target{}, err
	}
	return targetOf(session), nil
}

// awaitReady has the worker make or check an acquired session, which may turn out dead.
func (s *sessionSyncer) awaitReady(ctx context.Context, session *queue.SessionRecord) (*queue.SessionRecord, error) {
	defer s.publisher.SessionEventsDue()
	if session.State().Final() {
		return session, nil
	}
	if evicted, did := session.Evicted(); did && session.Starting {
		// If this fails, the worker is over its cap until its next heartbeat.
		_ = s.workers.Sync(ctx, workerrpc.Target{Worker: session.Worker, Tenant: evicted.Tenant, ID: evicted.ID})
	}
	return s.sync(ctx, session)
}

// abandon ends a session that a failed request may have made, and reports whether it may have.
func (s *sessionSyncer) abandon(ctx context.Context, ref queue.Ref) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_, err := s.ledger.Sessions.End(ctx, ref, api.ReasonDeleted, nil) // if this fails, its TTL ends it
	return !errors.Is(err, queue.ErrNotFound)
}

// presentAcquired describes the session that an acquire ended with. proposed is the one that it would have made.
func presentAcquired(session *queue.SessionRecord, proposed queue.Ref) (*api.Session, error) {
	if cause := session.Cause; cause != nil {
		cause.Retryable = false // the same id would get the same answer
		return nil, cause
	}
	if err := requireLive(session); err != nil {
		return nil, err
	}
	info := session.Info()
	info.Created = session.Ref == proposed
	if !info.Created {
		info.Replaced = ""
	}
	return &info, nil
}

func explainAcquire(wanted *queue.NewSession, err error) error {
	_, blobIsGone := errors.AsType[*queue.MissingBlobError](err)
	switch group := api.Quote(wanted.Group); {
	case errors.Is(err, queue.ErrConflict):
		return api.NewError(api.CodeIDConflict, "the id %s belongs to a session that differs from this one", api.Quote(wanted.Ref.ID)).At("id").
			Suggest("Use a new id, or send the first request unchanged.")
	case errors.Is(err, queue.ErrKeyTaken) && wanted.Exclusive:
		return api.NewError(api.CodeKeyConflict, "the key %s belongs to a live session", api.Quote(wanted.Key)).At("keys")
	case errors.Is(err, queue.ErrKeyTaken):
		return api.NewError(api.CodeKeyConflict, "the key %s belongs to a live session of another template or image", api.Quote(wanted.Key)).At("key")
	case errors.Is(err, queue.ErrSessionsFull):
		return api.NewError(api.CodeSessionsFull, "the workers of group %s have all the sessions that they can hold, and none is parked", group).RetryAfter(storageerr.RetryWhenFull)
	case errors.Is(err, queue.ErrSessionShare):
		refusal := api.NewError(api.CodeSessionsFull, "the tenant has its share of the sessions that the workers of group %s can hold, and none of them is parked", group)
		refusal.Details.Rule = api.RuleSessionShare
		return refusal.RetryAfter(storageerr.RetryWhenFull).Suggest("Release or delete sessions that are not needed. The operator can add workers, or raise --max-sessions.")
	case errors.Is(err, queue.ErrUnserved):
		return api.NewError(api.CodeSessionsFull, "no worker of group %s takes sessions", group).RetryAfter(time.Second).
			Suggest("Start a worker with --group %s.", wanted.Group)
	case blobIsGone:
		return explainSnapshot(wanted.Head.Snapshot, queue.ErrNotFound)
	}
	return err
}
