package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/fingerprint"
	"github.com/sandq/sandq/internal/queue"
)

const (
	// maxReplacements bounds the dead sessions that one acquire may find under its key.
	maxReplacements = 3
	// destroyTimeout is how long the end of a session waits for its worker, which
	// otherwise hears of it by its heartbeat.
	destroyTimeout = 10 * time.Second
)

// Sessions takes sessions through their life, from the acquire to the delete.
type Sessions struct {
	access    *Access
	ledger    *queue.Ledger
	admission *admission
	syncer    *sessionSyncer
	publisher Publisher
	disuse    queue.Disuse
}

// onSession performs an operation on one of the caller's sessions.
func onSession[T any](ctx context.Context, a *Access, caller *Caller, op Operation, id string, do func(queue.Ref) (T, error)) (T, error) {
	return perform(ctx, a, caller, op, about("id", id), func() (result T, err error) {
		ref, err := caller.ref(id)
		if err == nil {
			result, err = do(ref)
		}
		return result, explainSession(id, err)
	})
}

// describeAfter performs an operation, and describes the session as that leaves it.
func (s *Sessions) describeAfter(ctx context.Context, caller *Caller, op Operation, id string, do func(queue.Ref) (*queue.SessionRecord, error)) (*api.Session, error) {
	return onSession(ctx, s.access, caller, op, id, func(ref queue.Ref) (*api.Session, error) {
		session, err := do(ref)
		if err != nil {
			return nil, err
		}
		return new(session.Info()), nil
	})
}

// Acquire returns the key's live session once its worker has found it
// healthy, or else a new one once it is ready.
func (s *Sessions) Acquire(ctx context.Context, caller *Caller, request *api.SessionRequest) (*api.Session, error) {
	return perform(ctx, s.access, caller, AcquireSession, nil, func() (*api.Session, error) {
		if refusal := request.Validate(); refusal != nil {
			return nil, refusal
		}
		wanted := &queue.NewSession{
			Ref: queue.Ref{Tenant: caller.Tenant(), ID: cmp.Or(request.ID, api.NewID())}, Fingerprint: fingerprint.Session(request), Key: request.Key,
			Template: request.Template, Spec: queue.SessionSpec{Image: request.Image}, Lifetime: request.Lifetime, Disuse: s.disuse,
		}
		if request.Snapshot == "" {
			wanted.Template = cmp.Or(request.Template, api.DefaultTemplate)
		}
		session, err := s.acquire(ctx, caller, wanted, request)
		if err == nil {
			return presentAcquired(session, wanted.Ref)
		}
		if request.ID == "" && request.Key == "" {
			s.syncer.abandon(ctx, wanted.Ref) // nobody could ask for it again
		}
		return nil, explainAcquire(wanted, err)
	})
}

// acquire tries again if the session that it finds under the key turns out dead, or has just died.
func (s *Sessions) acquire(ctx context.Context, caller *Caller, wanted *queue.NewSession, request *api.SessionRequest) (*queue.SessionRecord, error) {
	asked := *wanted
	for replaced := 0; ; replaced++ {
		*wanted = asked
		session, err := s.findOrCreate(ctx, caller, wanted, request)
		_, outdated := errors.AsType[*queue.RestoreError](err)
		foundDead := err == nil && session.State().Final() && session.Ref != wanted.Ref
		if outdated && replaced == maxReplacements {
			return nil, api.NewError(api.CodeUnavailable, "the sessions of the key %s keep being lost", api.Quote(wanted.Key)).RetryAfter(time.Second)
		}
		if !outdated && !foundDead || replaced == maxReplacements {
			return session, err
		}
	}
}

// findOrCreate looks first, so that a live session is found even if a new one would be refused.
func (s *Sessions) findOrCreate(ctx context.Context, caller *Caller, wanted *queue.NewSession, request *api.SessionRequest) (*queue.SessionRecord, error) {
	session, err := s.ledger.Sessions.Find(ctx, wanted)
	restore, mustRestore := errors.AsType[*queue.RestoreError](err)
	switch {
	case err == nil:
		return s.syncer.awaitReady(ctx, session)
	case mustRestore:
		wanted.Restores = restore.Checkpoint
		if request, err = s.withLabelsOf(ctx, queue.Ref{Tenant: caller.Tenant(), ID: restore.Session}, *request); err != nil {
			return nil, err
		}
	case !errors.Is(err, queue.ErrNotFound):
		return nil, err
	}
	from, err := s.admission.originOf(ctx, caller.Tenant(), "", cmp.Or(wanted.Restores, request.Snapshot))
	if refusal, is := errors.AsType[*api.Error](err); is && mustRestore && refusal.Code == api.CodeSnapshotNotFound {
		return nil, restore // another request has just taken the checkpoint
	}
	if err != nil {
		return nil, err
	}
	if err := s.admission.admitSession(ctx, caller, wanted, request, from); err != nil {
		return nil, err
	}
	return s.syncer.acquire(ctx, wanted)
}

// withLabelsOf returns a request that has the labels of the lost session, unless it gives its own.
func (s *Sessions) withLabelsOf(ctx context.Context, lost queue.Ref, request api.SessionRequest) (*api.SessionRequest, error) {
	if len(request.Labels) > 0 || lost.ID == "" {
		return &request, nil
	}
	session, err := s.ledger.Sessions.Get(ctx, lost)
	if err != nil {
		return nil, err
	}
	request.Labels = session.Head.Labels
	return &request, nil
}

// Get returns a session, live or not.
func (s *Sessions) Get(ctx context.Context, caller *Caller, id string) (*api.Session, error) {
	return s.describeAfter(ctx, caller, GetSession, id, func(ref queue.Ref) (*queue.SessionRecord, error) {
		return s.ledger.Sessions.Get(ctx, ref)
	})
}

// List returns a page of the caller's sessions, newest first. It wakes none.
func (s *Sessions) List(ctx context.Context, caller *Caller, filter api.SessionFilter, page Page) (*api.SessionList, error) {
	return perform(ctx, s.access, caller, ListSessions, nil, func() (*api.SessionList, error) {
		if filter.State != "" && !slices.Contains(api.SessionStates(), filter.State) {
			return nil, api.Invalid("state", "is %s", api.Quote(string(filter.State))).Suggest("Use active, parked, paused, hibernated, ended or lost.")
		}
		sessions, next, err := fillPage(page, func(cursor int64, limit int) (selected []api.Session, next int64, err error) {
			var records []*queue.SessionRecord
			if filter.Key == "" {
				records, next, err = s.ledger.Sessions.List(ctx, caller.Tenant(), cursor, limit)
			} else {
				records, next, err = s.ledger.Sessions.ListWithKey(ctx, caller.Tenant(), filter.Key, cursor, limit)
			}
			for _, record := range records {
				if info := record.Info(); filter.Selects(&info) {
					selected = append(selected, info)
				}
			}
			return selected, next, err
		})
		return &api.SessionList{Sessions: sessions, Next: next}, err
	})
}

// SetLifetime sets a live session's clocks, from now.
func (s *Sessions) SetLifetime(ctx context.Context, caller *Caller, id string, lifetime api.Lifetime) (*api.Session, error) {
	return s.describeAfter(ctx, caller, SetLifetime, id, func(ref queue.Ref) (*queue.SessionRecord, error) {
		if refusal := lifetime.Validate(); refusal != nil {
			return nil, refusal
		}
		session, err := s.ledger.Sessions.SetLifetime(ctx, ref, lifetime)
		if err != nil {
			return nil, err
		}
		return session, requireLive(session)
	})
}

// Release parks a live session, so that it may make way for another.
func (s *Sessions) Release(ctx context.Context, caller *Caller, id string) (*api.Session, error) {
	return s.describeAfter(ctx, caller, ReleaseSession, id, func(ref queue.Ref) (*queue.SessionRecord, error) {
		defer s.publisher.SessionEventsDue()
		session, err := s.ledger.Sessions.Release(ctx, ref)
		if err != nil {
			return nil, err
		}
		return session, requireLive(session)
	})
}

// Pause freezes the processes of a session that has no foreground job.
func (s *Sessions) Pause(ctx context.Context, caller *Caller, id string) (*api.Session, error) {
	return s.describeAfter(ctx, caller, PauseSession, id, func(ref queue.Ref) (*queue.SessionRecord, error) {
		return s.syncer.apply(ctx, ref, s.ledger.Sessions.Pause)
	})
}

// Hibernate saves the files of a session that has no foreground job, and frees all that it has on its worker.
func (s *Sessions) Hibernate(ctx context.Context, caller *Caller, id string) (*api.Session, error) {
	return s.describeAfter(ctx, caller, HibernateSession, id, func(ref queue.Ref) (*queue.SessionRecord, error) {
		session, err := s.syncer.apply(ctx, ref, s.ledger.Sessions.Hibernate)
		if err == nil {
			session, err = s.syncer.awaitLeaving(ctx, session)
		}
		switch {
		case err != nil:
			return nil, err
		case session.Hibernated() || session.State().Final():
			return session, requireLive(session)
		case session.Failure != nil:
			return nil, session.Failure
		}
		return nil, api.NewError(api.CodeSessionBusy, "session %s has been used since it was asked to hibernate", api.Quote(id))
	})
}

// Resume wakes a session or ends its pause, and starts the idle clock anew.
func (s *Sessions) Resume(ctx context.Context, caller *Caller, id string) (*api.Session, error) {
	return s.describeAfter(ctx, caller, ResumeSession, id, func(ref queue.Ref) (*queue.SessionRecord, error) {
		session, err := s.syncer.wake(ctx, ref, api.ReasonRequested)
		if err != nil {
			return nil, err
		}
		return session, requireLive(session)
	})
}

// Delete ends a session and its jobs, unless it has ended. Of one that was lost, it deletes the checkpoint.
func (s *Sessions) Delete(ctx context.Context, caller *Caller, id string) (*api.Session, error) {
	return s.describeAfter(ctx, caller, DeleteSession, id, func(ref queue.Ref) (*queue.SessionRecord, error) {
		session, err := s.ledger.Sessions.Delete(ctx, ref)
		if err != nil {
			return nil, err
		}
		s.publisher.SessionEventsDue()
		s.publisher.ResultsDue()
		ctx, cancel := context.WithTimeout(ctx, destroyTimeout)
		defer cancel()
		_, _ = s.syncer.sync(ctx, session)
		return session, nil
	})
}
