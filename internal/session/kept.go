//go:build linux

package session

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
)

// maxVisits bounds a session's file calls at once. Each takes a thread of its guest.
const maxVisits = 64

// Kept is one session of a keeper.
type Kept struct {
	keeper *Keeper
	ref    queue.Ref
	cell   atomic.Pointer[runner.Session]
	// life ends with the session, for a cause that is an *api.Error.
	life    context.Context
	endLife context.CancelCauseFunc
	// syncPending says that a sync is waiting to read the ledger.
	syncPending atomic.Bool
	visits      chan struct{}
	// visiting ends when calls under way must stop.
	visiting    context.Context
	abortVisits context.CancelFunc

	// lock has one slot, so that a wait for it can be given up. Its holder syncs, or starts
	// a job, and may use the fields below.
	lock         chan struct{}
	thawed, gone bool
	releaseImage func()
	disconnect   func()
	// failedCell is the cell of a start that failed.
	failedCell runner.Session

	// mu keeps users from growing once life has ended.
	mu    sync.Mutex
	users sync.WaitGroup
}

func newKept(k *Keeper, ref queue.Ref) *Kept {
	s := &Kept{keeper: k, ref: ref, lock: make(chan struct{}, 1), visits: make(chan struct{}, maxVisits)}
	s.life, s.endLife = context.WithCancelCause(context.Background())
	s.visiting, s.abortVisits = context.WithCancel(k.ctx)
	return s
}

// Cell returns the session's cell, or nil if it has none yet.
func (s *Kept) Cell() runner.Session {
	if cell := s.cell.Load(); cell != nil {
		return *cell
	}
	return nil
}

// Err says why the session is over, or returns nil.
func (s *Kept) Err() *api.Error {
	why, _ := errors.AsType[*api.Error](context.Cause(s.life))
	return why
}

// OnEnd has kill called with Err once the session is over, unless stop is called first.
func (s *Kept) OnEnd(kill func(error)) (stop func() bool) {
	return context.AfterFunc(s.life, func() { kill(s.Err()) })
}

// Verify finds out whether the cell has died, and returns Err.
func (s *Kept) Verify(ctx context.Context) *api.Error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer s.OnEnd(func(error) { cancel() })() // its destruction waits for this caller
	_ = s.keeper.Sync(ctx, s.ref)
	return s.Err()
}

// use returns a live session, which is not destroyed before users.Done.
func (k *Keeper) use(ctx context.Context, ref queue.Ref) (*Kept, error) {
	s := k.find(ref)
	if s.Cell() == nil {
		if err := k.Sync(ctx, ref); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if why := s.Err(); why != nil {
		return nil, why
	}
	if s.Cell() == nil {
		return nil, api.NewError(api.CodeSessionEnded, "session %s has ended", api.Quote(ref.ID))
	}
	s.users.Add(1)
	return s, nil
}

// Visit returns a session for a call that starts no process. Its idle timeout
// waits for done, and any other end calls abort, though never after done.
func (k *Keeper) Visit(ctx context.Context, ref queue.Ref, abort func()) (_ *Kept, done func(), err error) {
	s, err := k.use(ctx, ref)
	if err != nil {
		return nil, nil, err
	}
	select {
	case s.visits <- struct{}{}:
		aborted := make(chan struct{})
		stop := context.AfterFunc(s.visiting, func() {
			defer close(aborted)
			abort()
		})
		return s, sync.OnceFunc(func() {
			if !stop() {
				<-aborted
			}
			<-s.visits
			s.users.Done()
		}), nil
	case <-ctx.Done():
		s.users.Done()
		return nil, nil, ctx.Err()
	}
}

// Enter returns a session that is awake, for a job. No other job enters before
// started or done is called, and done must be.
func (k *Keeper) Enter(ctx context.Context, ref queue.Ref) (_ *Kept, started, done func(), err error) {
	s, err := k.use(ctx, ref)
	if err != nil {
		return nil, nil, nil, err
	}
	select {
	case s.lock <- struct{}{}:
		started = sync.OnceFunc(func() { <-s.lock })
		err = s.setPaused(ctx, false)
		if err == nil {
			return s, started, sync.OnceFunc(func() {
				started()
				s.users.Done()
			}), nil
		}
		started()
	case <-s.life.Done():
		err = s.Err()
	case <-ctx.Done():
		err = ctx.Err()
	}
	s.users.Done()
	return nil, nil, nil, err
}

// setPaused is for the holder of the lock.
func (s *Kept) setPaused(ctx context.Context, paused bool) (err error) {
	if paused {
		s.thawed = false
		return s.Cell().Freeze(ctx)
	}
	if !s.thawed {
		err = s.Cell().Thaw(ctx)
		s.thawed = err == nil
	}
	return err
}
