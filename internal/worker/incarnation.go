//go:build linux

package worker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/daemon"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/version"
	"github.com/sandq/sandq/internal/worker/executor"
	"github.com/sandq/sandq/internal/worker/slots"
)

var errStopped = errors.New("it was stopped, and the job did not finish within its drain timeout")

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
	// Jobs may start, sessions' jobs may start, jobs may run, and results may be reported.
	starts, sessionStarts, runs, deliveries phase
}

func newLifetime() *lifetime {
	deliveries := newPhase(context.Background())
	runs := newPhase(deliveries.ctx)
	sessionStarts := newPhase(runs.ctx)
	return &lifetime{starts: newPhase(sessionStarts.ctx), sessionStarts: sessionStarts, runs: runs, deliveries: deliveries}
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
	slots     *slots.Scheduler
	log       *slog.Logger
}

// run returns when the worker has stopped, or the ledger has declared it dead.
func (in *incarnation) run(ctx context.Context, hurry <-chan struct{}) error {
	defer in.life.deliveries.end(nil)
	if err := retry.While(ctx, queue.Temporary, in.register); err != nil {
		return daemon.UnlessStopped(ctx, err)
	}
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
	in.life.starts.end(nil)
	err := in.stop(hurry)
	in.endSessions()
	return err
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

// stop lets jobs finish until the drain timeout, and then kills them. It returns when
// the worker has let go of all, with the error that stopped the intake, if any.
func (in *incarnation) stop(hurry <-chan struct{}) (err error) {
	idle := make(chan struct{})
	go func() {
		defer close(idle)
		err = in.intake.awaitGroupStopped() // slow while Redis is silent, which must not put off the deadline
		in.awaitSessions()
		in.life.sessionStarts.end(nil)
		in.intake.stop()
	}()
	if busy := in.slots.Busy(); busy+in.sessions.Count() > 0 && in.life.runs.ctx.Err() == nil {
		in.log.Info("waiting for running jobs and sessions; a second signal ends them", "busy_slots", busy, "sessions", in.sessions.Count(), "timeout", in.cfg.DrainTimeout)
	}
	select {
	case <-idle:
	case <-in.life.runs.ctx.Done():
	case <-hurry:
	case <-time.After(in.cfg.DrainTimeout):
	}
	in.life.runs.end(errStopped)
	overdue := time.AfterFunc(executor.DeliveryTimeout, func() { in.life.deliveries.end(nil) })
	defer overdue.Stop()
	<-idle
	return err
}

// awaitSessions returns once a stopping worker has no reason to wait for its sessions.
func (in *incarnation) awaitSessions() {
	for in.cfg.SessionsOnStop == DrainSessions && in.sessions.Count() > 0 && in.life.runs.ctx.Err() == nil {
		retry.Sleep(in.life.runs.ctx, 50*time.Millisecond)
	}
}

// endSessions is called when no job is left.
func (in *incarnation) endSessions() {
	if in.cfg.SessionsOnStop == KeepSessions || errors.Is(context.Cause(in.life.runs.ctx), queue.ErrFenced) {
		return
	}
	if err := in.sessions.Drain(in.life.deliveries.ctx); err != nil {
		in.log.Warn("could not end the sessions in the ledger, which will find them lost instead", "error", err)
	}
}

func (in *incarnation) deregister() {
	in.life.deliveries.end(nil)
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := in.ledger.Workers.Deregister(ctx, in.id); err != nil {
		in.log.Warn("could not sign off, so the ledger will find this worker dead instead", "error", err)
	}
}
