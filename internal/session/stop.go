//go:build linux

package session

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/session/saver"
)

// savesAtStop bounds the sessions that a stopping worker saves at once.
const savesAtStop = 8

// EndCalls turns away all new calls and jobs, and waits until those in the foreground have ended, or ctx has.
func (k *Keeper) EndCalls(ctx context.Context) {
	sessions := k.usable()
	for _, s := range sessions {
		s.users.refuse(api.NewError(api.CodeWorkerUnreachable, "the worker %s is stopping", api.Quote(k.WorkerID)).RetryAfter(time.Second))
	}
	for _, s := range sessions {
		_ = s.users.awaitQuiet(ctx) // the worker cuts short whoever is left
	}
}

// SaveAll is for a worker that stops, and serves nobody any more. It saves each session, and then hibernates it
// or leaves it for the next process. A session that it cannot save before ctx ends is left too.
func (k *Keeper) SaveAll(ctx context.Context, hibernate bool) {
	defer context.AfterFunc(ctx, k.stop)() // that ends any wait for the ledger
	k.stopping.Store(true)
	k.upkeep.stopSaves()
	var saves errgroup.Group
	saves.SetLimit(savesAtStop)
	for _, s := range k.all() {
		saves.Go(func() error {
			save := s.saveForNextProcess
			if hibernate {
				save = s.hibernateForStop
			}
			if err := retry.While(ctx, isTemporary, func() error { return save(ctx) }); err != nil {
				s.warn("left a session running that could not be saved: its latest changes are lost unless this worker is back within the grace", err)
			}
			return nil
		})
	}
	_ = saves.Wait()
}

func isTemporary(err error) bool {
	refusal, known := errors.AsType[*api.Error](err)
	return backend.Temporary(err) || known && refusal.Code == api.CodeUnavailable
}

func (s *Kept) saveForNextProcess(ctx context.Context) error {
	if s.record.Load() == nil { // it may be about to become ready
		if err := s.keeper.Sync(ctx, s.ref); err != nil || s.record.Load() == nil {
			return err
		}
	}
	ctx, cancel := s.whileHere(ctx)
	defer cancel()
	_, err := s.files.save(ctx, saver.Final, queue.SaveForStop, queue.LastChance)
	if s.Err() != nil {
		return nil
	}
	return err
}

func (s *Kept) hibernateForStop(ctx context.Context) error {
	k := s.keeper
	_, err := k.Ledger.Hosting.Drain(ctx, s.ref, k.WorkerID, false)
	if err == nil || errors.Is(err, queue.ErrNotFound) {
		err = k.Sync(ctx, s.ref)
	}
	if err != nil || s.Err() != nil {
		return err
	}
	record, err := k.Ledger.Sessions.Get(ctx, s.ref)
	if err == nil && record.Failure != nil {
		return record.Failure
	}
	return err
}
