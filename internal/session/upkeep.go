//go:build linux

package session

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/share"
)

const (
	upkeepInterval = time.Second
	// healthInterval is how often each session's health is looked at.
	healthInterval = 3 * time.Second
	// maxCheckpoints bounds the checkpoints that a worker takes at once. One tenant may have half of them.
	maxCheckpoints = 4

	// A drain hibernates a session once it has been quiet for drainQuiet. After drainPatience it no longer
	// waits for that, and lets no more of the session's jobs start.
	drainQuiet    = 5 * time.Second
	drainPatience = time.Minute
	// drainRetry is how often a drain asks again for a session that has stayed.
	drainRetry = 30 * time.Second
)

// upkeep is a keeper's periodic work: it checks the sessions' health, checkpoints their files, and drains them.
type upkeep struct {
	keeper      *Keeper
	checkpoints *share.Limiter
	// stopSaves ends checkpoints and any drain, and waits for them.
	stopSaves func()
	// drainingSince is nil unless an operator drains the worker.
	drainingSince atomic.Pointer[time.Time]
}

func startUpkeep(k *Keeper) *upkeep {
	ctx, cancel := context.WithCancel(k.ctx)
	var saves sync.WaitGroup
	u := &upkeep{keeper: k, checkpoints: share.NewLimiter(maxCheckpoints, 1), stopSaves: func() {
		cancel()
		saves.Wait()
	}}
	saves.Go(func() { u.watchChanges(ctx, &saves) })
	saves.Go(func() { u.watchDrain(ctx) })
	k.calls.Go(saves.Wait)
	k.calls.Go(u.watchHealth)
	return u
}

func (u *upkeep) watchHealth() {
	k := u.keeper
	for retry.Sleep(k.ctx, healthInterval) {
		for _, s := range k.all() {
			if cell := s.Cell(); cell != nil && s.Err() == nil {
				ctx, cancel := context.WithTimeout(k.ctx, time.Second)
				if cell.Check(ctx) != nil && k.ctx.Err() == nil {
					k.Notice([]queue.Ref{s.ref})
				}
				cancel()
			}
		}
	}
}

func (u *upkeep) watchChanges(ctx context.Context, saves *sync.WaitGroup) {
	interval := u.keeper.CheckpointInterval
	for retry.Sleep(ctx, min(upkeepInterval, interval)) {
		for _, s := range u.keeper.usable() {
			if s.files.checkpointing.Load() || !s.files.checkpointIsDue(interval) {
				continue
			}
			s.files.checkpointing.Store(true)
			saves.Go(func() {
				defer s.files.checkpointing.Store(false)
				if release, err := u.checkpoints.Acquire(ctx, s.ref.Tenant, 1); err == nil {
					defer release()
					s.files.checkpoint(ctx, interval)
				}
			})
		}
	}
}

func (u *upkeep) setDraining(draining bool) {
	if draining {
		u.drainingSince.CompareAndSwap(nil, new(time.Now()))
	} else {
		u.drainingSince.Store(nil)
	}
}

func (u *upkeep) watchDrain(ctx context.Context) {
	k := u.keeper
	askedAt := map[*Kept]time.Time{}
	for retry.Sleep(ctx, upkeepInterval) {
		maps.DeleteFunc(askedAt, func(_ *Kept, at time.Time) bool { return time.Since(at) > drainRetry })
		since := u.drainingSince.Load()
		if since == nil {
			continue
		}
		for _, s := range k.usable() {
			_, quietFor := s.users.activity()
			if _, asked := askedAt[s]; asked || quietFor < drainQuiet && time.Since(*since) < drainPatience {
				continue
			}
			if _, err := k.Ledger.Hosting.Drain(ctx, s.ref, k.WorkerID, false); err == nil {
				askedAt[s] = time.Now()
				k.Notice([]queue.Ref{s.ref})
			}
		}
	}
}
