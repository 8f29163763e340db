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
func (s *Kept) askLedger(call func(context.Context) (*queue.SessionRecord, error)) (record *queue.SessionRecord, err error) {
	ctx := s.keeper.ctx
	err = retry.While(ctx, queue.Temporary, func() (err error) {
		record, err = call(ctx)
		return err
	})
	if errors.Is(err, queue.ErrNotFound) {
		return nil, nil
	}
	return record, err
}

func (s *Kept) report(what queue.SessionFailure, cause *api.Error) (*queue.SessionRecord, error) {
	if err := s.keeper.ctx.Err(); err != nil { // the failure may be the keeper's own close
		return nil, err
	}
	return s.askLedger(func(ctx context.Context) (*queue.SessionRecord, error) {
		return s.keeper.Ledger.Hosting.RecordFailure(ctx, s.placement(), what, cause)
	})
}

func (k *Keeper) hosts(record *queue.SessionRecord) bool {
	return record != nil && !record.State().Final() && record.Worker == k.WorkerID
}

// isOver also holds for a session that has hibernated, and has since been woken on this worker.
func (s *Kept) isOver(record *queue.SessionRecord) bool {
	wakes := s.wakes.Load()
	return !s.keeper.hosts(record) || wakes != nil && *wakes != record.Wakes
}

// sync makes the cell match the ledger. It reads the ledger only while it has the lock, so an older state
// never follows a newer. It returns again if this Kept is gone, and the caller must sync a new one for the session.
func (s *Kept) sync() (again bool, _ error) {
	k := s.keeper
	if err := s.acquireLock(); err != nil {
		return false, err
	}
	defer func() { <-s.lock }()
	s.syncPending.Store(false)
	if s.gone {
		return true, nil
	}
	record, err := s.askLedger(func(ctx context.Context) (*queue.SessionRecord, error) {
		return k.Ledger.Hosting.Sync(ctx, s.ref, k.WorkerID)
	})
	if err == nil && !s.isOver(record) {
		s.wakes.Store(new(record.Wakes))
		record, err = s.applyRecord(record)
	}
	if err != nil || !s.isOver(record) {
		return false, err
	}
	s.end(record)
	return k.hosts(record), s.destroy(record != nil && record.Reason == api.ReasonIdle)
}

// acquireLock takes the lock. If the session ends meanwhile, or is no longer to hibernate, it cuts short whoever has it.
func (s *Kept) acquireLock() error {
	k := s.keeper
	for {
		select {
		case s.lock <- struct{}{}:
			return nil
		case <-k.ctx.Done():
			return k.ctx.Err()
		case <-time.After(250 * time.Millisecond):
		}
		if s.Err() != nil {
			continue
		}
		record, err := s.askLedger(func(ctx context.Context) (*queue.SessionRecord, error) { return k.Ledger.Sessions.Get(ctx, s.ref) })
		switch {
		case err != nil || s.wakes.Load() == nil:
		case s.isOver(record):
			s.end(record)
		case record.Leaving == "":
			s.hibernation.callOff()
		}
	}
}

// applyRecord makes the cell match a live session, and returns the session as it then stands.
func (s *Kept) applyRecord(record *queue.SessionRecord) (_ *queue.SessionRecord, err error) {
	k := s.keeper
	ctx, cancel := s.whileHere(k.ctx)
	defer cancel()
	if s.Cell() == nil && !record.Starting {
		return s.report(queue.SandboxFailed, nil)
	}
	if s.Cell() == nil && k.stopping.Load() { // the next process makes it
		return record, nil
	}
	err = s.provision(ctx, record)
	if err != nil && record.Starting {
		cause, known := errors.AsType[*api.Error](err)
		if !known {
			cause = api.NewError(api.CodeSandboxFailed, "worker %s has no sandbox for the session: %v", api.Quote(k.WorkerID), err)
		}
		s.warn("a session could not start", cause)
		return s.report(queue.StartFailed, cause)
	}
	if s.disconnect == nil {
		s.warn("lost a session with its network", err)
		return s.report(queue.SandboxFailed, nil)
	}
	checking, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err = s.Cell().Check(checking)
	if runner.Dead(err) || err != nil && checking.Err() != nil {
		s.warn("lost a session", err)
		return s.report(queue.SandboxFailed, nil)
	}
	if err == nil {
		err = s.setPaused(ctx, record.Paused)
	}
	if err == nil && s.record.Load() == nil && (record.Starting || record.Clean) {
		record, err = s.askLedger(func(ctx context.Context) (*queue.SessionRecord, error) {
			return k.Ledger.Hosting.MarkReady(ctx, s.placement(), s.Cell().Workdir())
		})
	}
	if err != nil || s.isOver(record) {
		return record, err
	}
	s.record.Store(record)
	if record.Leaving != "" {
		return s.hibernate(ctx, record)
	}
	return record, nil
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
		s.files.markMade(record.Files.Digest != "")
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
	s.endLife(s.whyOver(record))
	s.users.refuse(s.refusal())
}

func (s *Kept) whyOver(record *queue.SessionRecord) *api.Error {
	id := api.Quote(s.ref.ID)
	switch {
	case record == nil:
		return api.NewError(api.CodeSessionEnded, "session %s has ended", id)
	case record.State() == api.SessionEnded:
		return api.NewError(api.CodeSessionEnded, "session %s has ended (%s)", id, record.Reason)
	case record.State() == api.SessionLost:
		return api.NewError(api.CodeSessionLost, "session %s is lost (%s)", id, record.Reason)
	}
	return api.NewError(api.CodeSessionHibernated, "session %s has hibernated (%s), which ends its processes", id, record.Reason)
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
	waiting, stopWaiting := context.WithTimeout(k.ctx, timeout)
	_ = s.users.awaitNone(waiting) // one who stays finds the cell gone
	stopWaiting()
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
