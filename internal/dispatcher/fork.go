package dispatcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// forksAtOnce bounds the sessions of one fork that start together.
const forksAtOnce = 8

// fork makes new sessions that start with a session's files: all of them, or none.
func (s *Service) fork(ctx context.Context, ref queue.Ref, request *api.ForkRequest) (*api.SessionList, error) {
	if refusal := request.Validate(); refusal != nil {
		return nil, refusal
	}
	forks, found := forksOf(ref, request), map[int]*queue.SessionRecord{}
	for i := range forks {
		session, err := s.ledger.FindSession(ctx, &forks[i])
		if err != nil && !errors.Is(err, queue.ErrNotFound) {
			return nil, explainAcquire(&forks[i], err)
		}
		found[i] = session
	}
	var labels map[string]string
	files := sync.OnceValues(func() (queue.Snapshot, error) {
		source, err := s.liveSession(ctx, ref)
		if err != nil {
			return queue.Snapshot{}, err
		}
		labels = source.Head.Labels
		return s.copyFiles(ctx, source)
	})
	sessions := make([]api.Session, len(forks))
	group, starting := errgroup.WithContext(ctx)
	group.SetLimit(forksAtOnce)
	for i := range forks {
		group.Go(func() error {
			if found[i] == nil {
				from, err := files()
				if err == nil {
					err = s.admitSession(starting, &forks[i], &api.SessionRequest{Labels: labels, Lifetime: request.Lifetime}, origin{from.Template, from.Spec})
				}
				if err != nil {
					return err
				}
			}
			return s.startFork(starting, &forks[i], &sessions[i])
		})
	}
	if err := group.Wait(); err != nil {
		return nil, s.undoFork(ctx, request, forks, found, err)
	}
	return &api.SessionList{Sessions: sessions}, nil
}

// forksOf derives the ids of a fork's sessions from its own.
func forksOf(source queue.Ref, request *api.ForkRequest) []queue.NewSession {
	stem := api.Digest([]byte(source.ID + " " + cmp.Or(request.ID, api.NewID())))[len("sha256:"):][:24]
	forks := make([]queue.NewSession, cmp.Or(request.Count, len(request.Keys), 1))
	for i := range forks {
		forks[i] = queue.NewSession{Ref: queue.Ref{Tenant: source.Tenant, ID: fmt.Sprintf("%s-%d", stem, i+1)}, Fingerprint: hashJSON(request), Exclusive: true}
	}
	for i, key := range request.Keys {
		forks[i].Key = key
	}
	return forks
}

func (s *Service) startFork(ctx context.Context, wanted *queue.NewSession, into *api.Session) error {
	session, err := s.ledger.AcquireSession(ctx, wanted)
	if err == nil {
		session, err = s.awaitSession(ctx, session)
	}
	if err != nil {
		return explainAcquire(wanted, err)
	}
	info, err := presentAcquired(session, wanted.Ref)
	if err == nil {
		*into = *info
	}
	return err
}

// undoFork ends the sessions that a failed request made, unless its caller has
// gone and can come back for them. Their ids are then used up.
func (s *Service) undoFork(ctx context.Context, request *api.ForkRequest, forks []queue.NewSession, found map[int]*queue.SessionRecord, err error) error {
	refusal := new(*s.Explain(ctx, err))
	if request.ID != "" && ctx.Err() != nil {
		return refusal
	}
	for i := range forks {
		if found[i] == nil && s.abandon(ctx, forks[i].Ref) && request.ID != "" && refusal.Retryable {
			refusal.Retryable = false
			refusal.Suggestion += " Give the fork a new id."
		}
	}
	return refusal
}
