package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/fingerprint"
	"github.com/sandq/sandq/internal/queue"
)

// forksAtOnce bounds the sessions of one fork that start together.
const forksAtOnce = 8

// fork is one of the sessions that a request for a fork makes.
type fork struct {
	wanted queue.NewSession
	// exists says that an earlier try of the same request has made it.
	exists bool
}

// Fork makes new sessions that start with a session's files: all of them, or none.
func (s *Snapshots) Fork(ctx context.Context, caller *Caller, sessionID string, request *api.ForkRequest) (*api.SessionList, error) {
	return onSession(ctx, s.access, caller, ForkSession, sessionID, func(source queue.Ref) (*api.SessionList, error) {
		if refusal := request.Validate(); refusal != nil {
			return nil, refusal
		}
		forks := forksOf(source, request)
		for _, f := range forks {
			f.wanted.Disuse = s.disuse
			_, err := s.ledger.Sessions.Find(ctx, &f.wanted)
			if err != nil && !errors.Is(err, queue.ErrNotFound) {
				return nil, explainAcquire(&f.wanted, err)
			}
			f.exists = err == nil
		}
		sessions, err := s.startForks(ctx, caller, source, request, forks)
		if err != nil {
			return nil, s.undoForks(ctx, request, forks, s.access.explain(ctx, caller, err))
		}
		return &api.SessionList{Sessions: sessions}, nil
	})
}

// forksOf derives the ids of a fork's sessions from its own.
func forksOf(source queue.Ref, request *api.ForkRequest) []*fork {
	stem := api.Digest([]byte(source.ID + " " + cmp.Or(request.ID, api.NewID())))[len("sha256:"):][:24]
	forks := make([]*fork, cmp.Or(request.Count, len(request.Keys), 1))
	for i := range forks {
		ref := queue.Ref{Tenant: source.Tenant, ID: fmt.Sprintf("%s-%d", stem, i+1)}
		forks[i] = &fork{wanted: queue.NewSession{Ref: ref, Fingerprint: fingerprint.Of(request), Exclusive: true}}
	}
	for i, key := range request.Keys {
		forks[i].wanted.Key = key
	}
	return forks
}

// startForks copies the source's files only if some fork does not exist yet.
func (s *Snapshots) startForks(ctx context.Context, caller *Caller, source queue.Ref, request *api.ForkRequest, forks []*fork) ([]api.Session, error) {
	common := api.SessionRequest{Lifetime: request.Lifetime}
	copyOnce := sync.OnceValues(func() (*queue.Snapshot, error) {
		session, err := liveSession(ctx, s.ledger.Sessions, source)
		if err != nil {
			return nil, err
		}
		common.Labels = session.Head.Labels
		return s.copyFiles(ctx, caller, session)
	})
	sessions := make([]api.Session, len(forks))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(forksAtOnce)
	for i, f := range forks {
		group.Go(func() error {
			if !f.exists {
				files, err := copyOnce()
				if err != nil {
					return err
				}
				if err := s.admission.admitSession(groupCtx, caller, &f.wanted, &common, snapshotOrigin(files)); err != nil {
					return err
				}
			}
			started, err := s.startFork(groupCtx, &f.wanted)
			if err == nil {
				sessions[i] = *started
			}
			return err
		})
	}
	return sessions, group.Wait()
}

func (s *Snapshots) startFork(ctx context.Context, wanted *queue.NewSession) (*api.Session, error) {
	session, err := s.syncer.acquire(ctx, wanted)
	if err != nil {
		return nil, explainAcquire(wanted, err)
	}
	return presentAcquired(session, wanted.Ref)
}

// undoForks ends the sessions that a failed request made, unless its caller has
// gone and can come back for them. Their ids are then used up.
func (s *Snapshots) undoForks(ctx context.Context, request *api.ForkRequest, forks []*fork, refusal *api.Error) *api.Error {
	if request.ID != "" && ctx.Err() != nil {
		return refusal
	}
	idsUsedUp := false
	for _, f := range forks {
		if !f.exists && s.syncer.abandon(ctx, f.wanted.Ref) {
			idsUsedUp = true
		}
	}
	if idsUsedUp && request.ID != "" && refusal.Retryable {
		refusal.Retryable = false
		refusal.Suggestion += " Give the fork a new id."
	}
	return refusal
}
