//go:build linux

package session

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/session/saver"
)

// evictionPatience is how long an eviction waits for a call in the session, before another session must make way instead.
const evictionPatience = time.Second

// hibernation is the state of a session's tries to hibernate.
type hibernation struct {
	// cancel, unless nil, gives up the save that is under way.
	cancel atomic.Pointer[context.CancelFunc]
	// waiting says that a goroutine will sync the session once its users have left.
	waiting atomic.Bool
}

func (h *hibernation) callOff() {
	if cancel := h.cancel.Load(); cancel != nil {
		(*cancel)()
	}
}

// hibernate is for the holder of the lock. It returns the session as it then stands, which is
// still Leaving if somebody is using it.
func (s *Kept) hibernate(ctx context.Context, record *queue.SessionRecord) (*queue.SessionRecord, error) {
	var patience time.Duration
	if record.Leaving == api.ReasonEvicted {
		patience = evictionPatience
	}
	waiting, stopWaiting := context.WithTimeout(ctx, patience)
	defer stopWaiting()
	release, err := s.users.holdOnceQuiet(waiting)
	defer release()
	if err != nil && record.Leaving == api.ReasonEvicted {
		return s.report(queue.HibernationFailed, api.NewError(api.CodeSessionBusy, "session %s could not hibernate during a call", api.Quote(s.ref.ID)))
	}
	if err != nil {
		s.syncOnceQuiet()
		return record, nil
	}

	after, err := s.saveToHibernate(ctx, record.Leaving)
	if err == nil && s.isOver(after) {
		s.end(after) // before anybody who waits is let in
		return after, nil
	}
	if err := s.setPaused(ctx, record.Paused); err != nil {
		return nil, err
	}
	if err == nil || errors.Is(err, context.Canceled) { // a caller has come
		return record, nil
	}
	s.warn("a session stays, because its files cannot be saved", err)
	return s.report(queue.HibernationFailed, ExplainFailure(err))
}

// saveToHibernate leaves the cell frozen.
func (s *Kept) saveToHibernate(ctx context.Context, reason api.SessionReason) (*queue.SessionRecord, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.hibernation.cancel.Store(&cancel)
	defer s.hibernation.cancel.Store(nil)
	if err := s.setPaused(ctx, true); err != nil {
		return nil, err
	}
	urgency := queue.NewWork
	if reason == api.ReasonDrained {
		urgency = queue.LastChance
	}
	record, err := s.files.save(ctx, saver.Final, queue.SaveToHibernate, urgency)
	if err != nil && ctx.Err() != nil {
		return nil, context.Canceled
	}
	return record, err
}

func (s *Kept) syncOnceQuiet() {
	k := s.keeper
	if s.hibernation.waiting.Swap(true) {
		return
	}
	k.calls.Go(func() {
		err := s.users.awaitQuiet(k.ctx)
		s.hibernation.waiting.Store(false)
		if err == nil {
			k.Notice([]queue.Ref{s.ref})
		}
	})
}
