package control

import (
	"errors"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/storageerr"
)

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
	switch {
	case errors.Is(err, queue.ErrConflict):
		return api.NewError(api.CodeIDConflict, "the id %s belongs to a session that differs from this one", api.Quote(wanted.Ref.ID)).At("id").
			Suggest("Use a new id, or send the first request unchanged.")
	case errors.Is(err, queue.ErrKeyTaken) && wanted.Exclusive:
		return api.NewError(api.CodeKeyConflict, "the key %s belongs to a live session", api.Quote(wanted.Key)).At("keys")
	case errors.Is(err, queue.ErrKeyTaken):
		return api.NewError(api.CodeKeyConflict, "the key %s belongs to a live session of another template or image", api.Quote(wanted.Key)).At("key")
	case errors.Is(err, queue.ErrUnserved) && wanted.Group != "":
		return api.NewError(api.CodeSessionsFull, "no worker of group %s takes sessions", api.Quote(wanted.Group)).RetryAfter(time.Second).
			Suggest("Start a worker with --group %s.", wanted.Group)
	case blobIsGone:
		return explainSnapshot(wanted.Head.Snapshot, queue.ErrNotFound)
	}
	return explainNoPlace(err)
}

// explainNoPlace passes on any other error, and nil.
func explainNoPlace(err error) error {
	switch {
	case errors.Is(err, queue.ErrSessionsFull):
		return api.NewError(api.CodeSessionsFull, "the workers have all the sessions that they can hold, and no parked one can hibernate now").RetryAfter(storageerr.RetryWhenFull)
	case errors.Is(err, queue.ErrSessionShare):
		refusal := api.NewError(api.CodeSessionsFull, "the tenant has its share of the sessions that the workers can hold, and no parked one of them can hibernate now")
		refusal.Details.Rule = api.RuleSessionShare
		return refusal.RetryAfter(storageerr.RetryWhenFull).Suggest("Release, hibernate or delete sessions that are not needed. The operator can add workers, or raise --max-sessions.")
	case errors.Is(err, queue.ErrUnserved):
		return api.NewError(api.CodeSessionsFull, "no worker of the session's group takes sessions").RetryAfter(time.Second).
			Suggest("Send the request again later. The operator can start or resume a worker.")
	}
	return err
}
