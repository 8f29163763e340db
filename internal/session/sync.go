//go:build linux

package session

import (
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/runner"
)

const (
	// checkTimeout is how long a guest may be silent before its session is lost.
	checkTimeout = 30 * time.Second
	// usersTimeout is how long jobs get to report a session's end, and
	// transferTimeout how long a file call may outlast an idle timeout.
	usersTimeout    = time.Minute
	transferTimeout = time.Hour
	destroyTimeout  = time.Minute
)

// askLedger repeats a call to the ledger until it has a clear reply. A session that
// the ledger does not know is nil.
func (s *Kept) askLedger(call func(context.Context, queue.Ref) (*queue.SessionRecord, error)) (record *queue.SessionRecord, err error) {
	ctx := s.keeper.ctx
	err = retry.While(ctx, queue.Temporary, func() (err error) {
		record, err = call(ctx, s.ref)
		return err
	})
	if errors.Is(err, queue.ErrNotFound) {
		return nil, nil
	}
	return record, err
}

func (s *Kept) isOver(record *queue.SessionRecord) bool {
	return record == nil || record.State().Final() || record.Worker != s.keeper.WorkerID
}

// sync makes the cell match the ledger. It reads the ledger only while it has the lock, so
// an older state never follows a newer.
func (s *Kept) sync() error {
	k := s.keeper
	if err := s.acquireLock(); err != nil {
		return err
	}
	defer func() { <-s.lock }()
	s.syncPending.Store(false)
	if s.gone {
		return nil
	}
	record, err := s.askLedger(k.Ledger.Sessions.Sync)
	if err == nil && !s.isOver(record) {
		record, err = s.applyRecord(record)
	}
	if err != nil || !s.isOver(record) {
		return err
	}
	s.end(record)
	return s.destroy(record != nil && record.Reason == api.ReasonIdle)
}

// acquireLock takes the lock. If the session ends meanwhile, it cuts short whoever has it.
func (s *Kept) acquireLock() error {
	for {
		select {
		case s.lock <- struct{}{}:
			return nil
		case <-s.keeper.ctx.Done():
			return s.keeper.ctx.Err()
		case <-time.After(250 * time.Millisecond):
		}
		if s.Err() == nil {
			if record, err := s.askLedger(s.keeper.Ledger.Sessions.Get); err == nil && s.isOver(record) {
				s.end(record)
			}
		}
	}
}

// applyRecord makes the cell match a live session, and returns the session as it then stands.
func (s *Kept) applyRecord(record *queue.SessionRecord) (_ *queue.SessionRecord, err error) {
	k := s.keeper
	ctx, cancel := context.WithCancel(k.ctx)
	defer cancel()
	defer s.OnEnd(func(error) { cancel() })()
	finish := func(reason api.SessionReason, cause *api.Error) (*queue.SessionRecord, error) {
		if err := k.ctx.Err(); err != nil {
			return nil, err
		}
		return s.askLedger(func(ctx context.Context, ref queue.Ref) (*queue.SessionRecord, error) {
			return k.Ledger.Sessions.End(ctx, ref, reason, cause)
		})
	}
	if s.Cell() == nil && !record.Starting {
		return finish(api.ReasonSandboxLost, nil)
	}
	err = s.provision(ctx, record)
	if err != nil && record.Starting {
		cause, known := errors.AsType[*api.Error](err)
		if !known {
			cause = api.NewError(api.CodeSandboxFailed, "worker %s has no sandbox for the session: %v", api.Quote(k.WorkerID), err)
		}
		k.Log.Warn("a session could not start", "tenant", s.ref.Tenant, "session", s.ref.ID, "error", cause)
		return finish(api.ReasonStartFailed, cause)
	}
	if s.disconnect == nil {
		k.Log.Warn("lost a session with its network", "tenant", s.ref.Tenant, "session", s.ref.ID, "error", err)
		return finish(api.ReasonSandboxLost, nil)
	}
	checking, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err = s.Cell().Check(checking)
	if runner.Dead(err) || err != nil && checking.Err() != nil {
		k.Log.Warn("lost a session", "tenant", s.ref.Tenant, "session", s.ref.ID, "error", err)
		return finish(api.ReasonSandboxLost, nil)
	}
	if err == nil {
		err = s.setPaused(ctx, record.Paused)
	}
	if err != nil || !record.Starting {
		return record, err
	}
	return s.askLedger(func(ctx context.Context, ref queue.Ref) (*queue.SessionRecord, error) {
		return k.Ledger.Sessions.MarkReady(ctx, ref, s.Cell().Workdir())
	})
}

// provision gives the session its image, its cell and its network, if it lacks them.
func (s *Kept) provision(ctx context.Context, record *queue.SessionRecord) (err error) {
	if s.releaseImage == nil {
		s.releaseImage, err = s.keeper.HoldImage(ctx, record)
	}
	if s.Cell() == nil {
		if err != nil {
			return err
		}
		cell, err := s.keeper.Make(ctx, record)
		if err != nil {
			s.failedCell = cell
			return err
		}
		s.cell.Store(&cell)
	}
	if s.disconnect == nil { // an adopted cell needs no image for that
		s.disconnect, err = s.keeper.Connect(ctx, record, s.Cell())
	}
	return err
}

func (s *Kept) disconnectNetwork() {
	if s.disconnect != nil {
		s.disconnect()
	}
}

// end turns away new users, and has the session's jobs killed.
func (s *Kept) end(record *queue.SessionRecord) {
	why := api.NewError(api.CodeSessionEnded, "session %s has ended", api.Quote(s.ref.ID))
	if record != nil && record.State() == api.SessionLost {
		why = api.NewError(api.CodeSessionLost, "session %s is lost (%s)", api.Quote(s.ref.ID), record.Reason)
	} else if record != nil {
		why.Message += " (" + string(record.Reason) + ")"
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endLife(why)
}

// destroy waits for the session's users, and destroys its cell. It tries until the keeper
// closes, which then tries once more. With finishTransfers, calls under way may complete.
func (s *Kept) destroy(finishTransfers bool) error {
	k := s.keeper
	timeout := usersTimeout
	if finishTransfers {
		timeout = transferTimeout
	} else {
		s.abortVisits()
	}
	left := make(chan struct{})
	k.calls.Go(func() {
		s.users.Wait()
		close(left)
	})
	select {
	case <-left:
	case <-k.ctx.Done():
	case <-time.After(timeout):
	}
	s.abortVisits()
	s.disconnectNetwork()
	if s.failedCell != nil {
		s.cell.Store(new(s.failedCell))
	}
	for cell := s.Cell(); cell != nil; {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(k.ctx), destroyTimeout)
		err := cell.Destroy(ctx)
		cancel()
		if err == nil {
			break
		}
		k.Log.Error("cannot destroy a session's sandbox", "tenant", s.ref.Tenant, "session", s.ref.ID, "error", err)
		if !retry.Sleep(k.ctx, 2*time.Second) {
			return err
		}
	}
	s.gone = true
	if s.releaseImage != nil {
		s.releaseImage()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.kept, s.ref)
	return nil
}
