package control

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/workerrpc"
)

// Workers makes the calls to a session's worker that are safe to repeat.
type Workers interface {
	Sync(ctx context.Context, session workerrpc.Target) error
	Snapshot(ctx context.Context, session workerrpc.Target) (api.Blob, error)
}

const (
	// maxEvictions bounds the sessions that one request tries to evict. Another request may take the room that one leaves.
	maxEvictions = 20
	// maxMoves bounds how often one request follows a session that hibernates and wakes under it.
	maxMoves = 5
	// drainWait is how long a request waits for the running jobs of a session that is being drained.
	drainWait       = 30 * time.Second
	leavingInterval = 100 * time.Millisecond
)

// sessionSyncer keeps a session's worker in step with the ledger. The ledger is changed
// first, and the worker is then asked to make the session match its record.
type sessionSyncer struct {
	ledger    *queue.Ledger
	workers   Workers
	publisher Publisher
	// nudge tells a worker that the ledger has news for it.
	nudge func(incarnation string)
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
// it then stands. That the session has left that worker outweighs any failure of the call.
func (s *sessionSyncer) sync(ctx context.Context, before *queue.SessionRecord) (*queue.SessionRecord, error) {
	if before.Worker == "" {
		return before, nil
	}
	var failure error = workerrpc.Unreachable(before.Worker)
	if before.Incarnation != "" {
		failure = s.workers.Sync(ctx, targetOf(before))
	}
	session, err := s.ledger.Sessions.Get(ctx, before.Ref)
	if err == nil && !session.State().Final() && session.Placement() == before.Placement() {
		err = failure
	}
	return session, err
}

// apply changes a live session, and waits until its worker has followed.
func (s *sessionSyncer) apply(ctx context.Context, ref queue.Ref, change sessionChange) (*queue.SessionRecord, error) {
	session, err := change(ctx, ref)
	if errors.Is(err, queue.ErrSessionBusy) {
		return nil, api.NewError(api.CodeSessionBusy, "session %s is starting, or has a foreground job that is not final", api.Quote(ref.ID))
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

// awaitLeaving returns once a session is no longer about to hibernate. Its worker may first wait for a job or a call.
func (s *sessionSyncer) awaitLeaving(ctx context.Context, session *queue.SessionRecord) (_ *queue.SessionRecord, err error) {
	defer s.publisher.SessionEventsDue()
	deadline := time.Now().Add(drainWait)
	for session.Leaving != "" {
		session, err = s.sync(ctx, session)
		if err != nil || session.Leaving == "" {
			break
		}
		if time.Now().After(deadline) || !retry.Sleep(ctx, leavingInterval) {
			return nil, api.NewError(api.CodeWorkerUnreachable, "session %s will hibernate once its running job or call has ended", api.Quote(session.Ref.ID)).
				RetryAfter(time.Second).Suggest("Send the request again.")
		}
	}
	return session, err
}

// makingRoom repeats a request for a place on a worker for as long as that evicts other sessions, and waits
// for each of those. It tells the request which it last evicted.
func (s *sessionSyncer) makingRoom(ctx context.Context, request func(last queue.EvictingError) (*queue.SessionRecord, error)) (*queue.SessionRecord, error) {
	var last queue.EvictingError
	for range maxEvictions {
		session, err := request(last)
		evicting, must := errors.AsType[*queue.EvictingError](err)
		if !must {
			return session, err
		}
		last = *evicting
		evicted, err := s.ledger.Sessions.Get(ctx, evicting.Session)
		if err == nil {
			_, err = s.awaitLeaving(ctx, evicted)
		}
		if _, isOthers := errors.AsType[*api.Error](err); isOthers { // it may name another tenant's session
			break
		}
		if err != nil && !errors.Is(err, queue.ErrNotFound) {
			return nil, err
		}
	}
	return nil, queue.ErrSessionsFull
}

// wake notes a caller, and returns the session once its worker has it running, or once it has ended.
func (s *sessionSyncer) wake(ctx context.Context, ref queue.Ref, reason api.SessionReason) (*queue.SessionRecord, error) {
	defer s.publisher.SessionEventsDue()
	for range maxMoves {
		session, err := s.makingRoom(ctx, func(queue.EvictingError) (*queue.SessionRecord, error) {
			return s.ledger.Sessions.Wake(ctx, ref, reason)
		})
		if err != nil || session.State().Final() {
			return session, explainNoPlace(err)
		}
		wasWaking := session.Starting
		session, err = s.sync(ctx, session)
		if err == nil {
			session, err = s.awaitLeaving(ctx, session)
		}
		switch {
		case err != nil || !session.Hibernated() && !session.Starting:
			return session, err
		case wasWaking && session.Hibernated() && session.Failure != nil:
			return nil, session.Failure
		}
	}
	return nil, api.NewError(api.CodeWorkerUnreachable, "session %s keeps hibernating, as workers are drained or full", api.Quote(ref.ID)).RetryAfter(time.Second)
}

// makeCallable returns a live session once it takes calls. That wakes it, and ends a pause.
func (s *sessionSyncer) makeCallable(ctx context.Context, session *queue.SessionRecord) (_ *queue.SessionRecord, err error) {
	switch {
	case !session.Hibernated() && session.Incarnation == "":
		return nil, workerrpc.Unreachable(session.Worker)
	case session.Hibernated() || session.Paused || session.Starting || session.Leaving != "":
		session, err = s.wake(ctx, session.Ref, api.ReasonUsed)
	case session.UseIsDue():
		_, _ = s.ledger.Sessions.Touch(ctx, session.Ref) // the next call tries again
	}
	if err != nil {
		return nil, err
	}
	return session, requireLive(session)
}

// notifyOfWake tells the workers that are to wake a session for a job, which they would otherwise hear by their heartbeats.
func (s *sessionSyncer) notifyOfWake(ctx context.Context, ref queue.Ref) {
	session, err := s.ledger.Sessions.Get(ctx, ref)
	if err != nil {
		return
	}
	if incarnation := cmp.Or(session.Incarnation, session.EvictingIncarnation); incarnation != "" {
		s.nudge(incarnation)
	}
}

// acquire asks the ledger for a session, and makes room for it if it must. It then has the worker make,
// wake or check the session, which may turn out dead.
func (s *sessionSyncer) acquire(ctx context.Context, wanted *queue.NewSession) (*queue.SessionRecord, error) {
	session, err := s.makingRoom(ctx, func(last queue.EvictingError) (*queue.SessionRecord, error) {
		wanted.Evicted = last
		return s.ledger.Sessions.Acquire(ctx, wanted)
	})
	if err != nil {
		return nil, err
	}
	return s.awaitReady(ctx, session)
}

// awaitReady is the second part of acquire.
func (s *sessionSyncer) awaitReady(ctx context.Context, session *queue.SessionRecord) (_ *queue.SessionRecord, err error) {
	defer s.publisher.SessionEventsDue()
	if !session.State().Final() {
		session, err = s.sync(ctx, session)
	}
	if err == nil && (session.Hibernated() || session.Starting || session.Leaving != "") {
		return s.wake(ctx, session.Ref, api.ReasonAcquired)
	}
	return session, err
}

// abandon ends a session that a failed request may have made, and reports whether it may have.
func (s *sessionSyncer) abandon(ctx context.Context, ref queue.Ref) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_, err := s.ledger.Sessions.Delete(ctx, ref) // if this fails, its clocks end it
	return !errors.Is(err, queue.ErrNotFound)
}
