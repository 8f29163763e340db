//go:build linux

package worker

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/worker/executor"
)

var errStopped = errors.New("it was stopped before the job had ended")

const (
	// callsPatience is how long a stopping worker waits for file calls that are under way.
	callsPatience = 10 * time.Second
	// minSaveTime is how long it may always take to save its sessions. It also has what is left of the drain timeout.
	minSaveTime = 20 * time.Second
	// startPatience is how long a worker that is stopped while it starts may go on with that.
	startPatience = 10 * time.Second
	pollInterval  = 20 * time.Millisecond
)

// outlasting returns a context that ends some time after its parent.
func outlasting(parent context.Context, extra time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() {
		retry.Sleep(ctx, extra)
		cancel()
	})
	return ctx, func() {
		stop()
		cancel()
	}
}

// stopper winds an incarnation down, because the worker is stopping or the ledger has declared it dead.
type stopper struct {
	cfg      *Config
	life     *lifetime
	intake   *intake
	jobs     *heldJobs
	sessions *session.Keeper
	// stopCalls cuts short all calls from dispatchers, and takes no more.
	stopCalls func()
	log       *slog.Logger
}

// stop lets jobs finish until the drain timeout, and then kills them. It returns when the worker has let go
// of all jobs and has saved its sessions, with the error that stopped the intake, if any.
func (s *stopper) stop(hurry <-chan struct{}) error {
	s.life.starts.end(nil)
	patience, endPatience := context.WithTimeout(context.Background(), s.cfg.DrainTimeout)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer endPatience()
	watcher.Go(func() {
		select {
		case <-hurry:
			endPatience()
		case <-patience.Done():
		}
	})

	s.awaitJobs(patience)
	// An incarnation that was declared dead leaves the sessions to the next one.
	fenced := errors.Is(context.Cause(s.life.runs.ctx), queue.ErrFenced)
	if !fenced {
		s.endCalls(patience)
		s.letGoOfBackgroundJobs()
	}
	s.life.runs.end(errStopped)
	overdue := time.AfterFunc(executor.DeliveryTimeout, func() { s.life.deliveries.end(nil) })
	defer overdue.Stop()
	err := s.intake.awaitGroupStopped()
	s.intake.stop()
	if !fenced {
		s.saveSessions(patience)
	}
	return err
}

// awaitJobs serves sessions for as long as the worker must wait anyway. It returns once only background jobs are left.
func (s *stopper) awaitJobs(patience context.Context) {
	await := func(done func() bool) {
		for !done() && s.life.runs.ctx.Err() == nil && patience.Err() == nil {
			retry.Sleep(patience, pollInterval)
		}
	}
	first := s.jobs.foreground()
	drainsSessions := s.cfg.SessionsOnStop == DrainSessions
	if s.life.runs.ctx.Err() == nil && (len(first) > 0 || drainsSessions && s.sessions.Count() > 0) {
		s.log.Info("waiting for running jobs; a second signal ends them", "jobs", len(first), "sessions", s.sessions.Count(), "timeout", s.cfg.DrainTimeout)
	}
	await(func() bool {
		first = slices.DeleteFunc(first, func(job *executor.Job) bool { return !s.jobs.has(job.Token()) || job.InBackground() })
		return len(first) == 0 && (!drainsSessions || s.sessions.Count() == 0)
	})
	s.life.sessionStarts.end(nil)
	await(func() bool { return len(s.jobs.foreground()) == 0 })
}

func (s *stopper) endCalls(patience context.Context) {
	ctx, cancel := context.WithTimeout(patience, callsPatience)
	defer cancel()
	s.sessions.EndCalls(ctx)
	s.stopCalls()
}

func (s *stopper) letGoOfBackgroundJobs() {
	if s.cfg.SessionsOnStop == KeepSessions {
		close(s.life.detach)
		return
	}
	for _, job := range s.jobs.all() {
		if job.InBackground() {
			job.EndForHibernation()
		}
	}
}

func (s *stopper) saveSessions(patience context.Context) {
	count := s.sessions.Count()
	if count == 0 {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	var deadline sync.WaitGroup
	defer deadline.Wait()
	defer cancel()
	deadline.Go(func() {
		retry.Sleep(ctx, minSaveTime)
		select {
		case <-patience.Done():
			cancel()
		case <-ctx.Done():
		}
	})
	hibernate := s.cfg.SessionsOnStop != KeepSessions
	s.log.Info("saving sessions", "sessions", count, "left_running", !hibernate)
	s.sessions.SaveAll(ctx, hibernate)
}
