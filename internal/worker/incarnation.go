//go:build linux

package worker

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/daemon"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/version"
	"github.com/sandq/sandq/internal/worker/executor"
)

// phase is a time in which something is allowed.
type phase struct {
	ctx context.Context
	end context.CancelCauseFunc
}

func newPhase(parent context.Context) phase {
	ctx, end := context.WithCancelCause(parent)
	return phase{ctx, end}
}

// lifetime has the phases of an incarnation. The end of one also ends those before it.
type lifetime struct {
	// Jobs may start, sessions' jobs may start, jobs may run, results may be reported, and the worker is alive.
	starts, sessionStarts, runs, deliveries, heartbeats phase
	// detach is closed to leave background jobs to the next process.
	detach chan struct{}
}

func newLifetime() *lifetime {
	l := &lifetime{heartbeats: newPhase(context.Background()), detach: make(chan struct{})}
	l.deliveries = newPhase(l.heartbeats.ctx)
	l.runs = newPhase(l.deliveries.ctx)
	l.sessionStarts = newPhase(l.runs.ctx)
	l.starts = newPhase(l.sessionStarts.ctx)
	return l
}

func (l *lifetime) forJob(startCtx context.Context) executor.Lifetime {
	return executor.Lifetime{Start: startCtx, Detach: l.detach, Run: l.runs.ctx, Deliver: l.deliveries.ctx}
}

// incarnation is one registration of the worker in the ledger. A worker that the ledger
// has declared dead kills its jobs, and starts a new one.
type incarnation struct {
	id        string
	cfg       *Config
	ledger    *queue.Ledger
	life      *lifetime
	intake    *intake
	heartbeat *heartbeat
	sweeper   *sweeper
	sessions  *session.Keeper
	stopper   *stopper
	log       *slog.Logger
}

// run returns when the worker has stopped, or the ledger has declared it dead.
func (in *incarnation) run(ctx context.Context, hurry <-chan struct{}) error {
	defer in.life.heartbeats.end(nil)
	if err := retry.While(ctx, queue.Temporary, in.register); err != nil {
		return daemon.UnlessStopped(ctx, err)
	}
	in.intake.resume(in.sessions.TakeDetachedJobs()) // before the sweeper, which would end them
	var loops sync.WaitGroup
	loops.Go(in.heartbeat.run)
	loops.Go(func() { in.sweeper.dropCanceled(in.life.sessionStarts.ctx) })
	loops.Go(func() { in.sweeper.endForgotten(in.life.deliveries.ctx) })
	defer loops.Wait()
	defer in.deregister()

	if err := in.intake.start(); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-in.life.starts.ctx.Done():
	}
	return in.stopper.stop(hurry)
}

func (in *incarnation) register() error {
	err := in.ledger.Workers.Register(in.life.deliveries.ctx, queue.Registration{
		Incarnation: in.id, ID: in.cfg.ID, Group: in.cfg.Group, Slots: in.cfg.Slots, MaxSessions: in.cfg.MaxSessions,
		MemoryMB: in.cfg.MemoryMB, Version: version.String(),
	})
	if err != nil {
		return err
	}
	return in.sessions.Reconcile(in.life.deliveries.ctx)
}

func (in *incarnation) deregister() {
	in.life.heartbeats.end(nil)
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := in.ledger.Workers.Deregister(ctx, in.id); err != nil {
		in.log.Warn("could not sign off, so the ledger will find this worker dead instead", "error", err)
	}
}
