//go:build linux

package worker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/daemon"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/version"
)

// reportTimeout is how long a stopping worker tries to deliver its last results.
const reportTimeout = 15 * time.Second

// Why a job's processes are killed.
var (
	errCanceled = errors.New("the job was canceled")
	errStopped  = errors.New("it was stopped, and the job did not finish within its drain timeout")
)

// incarnation is one registration in the ledger, with the jobs that it holds.
type incarnation struct {
	*Worker
	id string

	// These end in turn: jobs may start, sessions' jobs may, jobs may run, results may be reported.
	starting, serving, running, reporting    context.Context
	stopStarting, stopServing, stopReporting context.CancelFunc
	kill                                     context.CancelCauseFunc

	rota              rota
	pace              pace
	jobs, sessionJobs sync.WaitGroup
	mu                sync.Mutex
	held              map[queue.Ref]*job
	// tokens has those of all its jobs, taken or not.
	tokens sync.Map
}

func newIncarnation(w *Worker) *incarnation {
	in := &incarnation{Worker: w, id: api.NewID(), rota: rota{changed: make(signal, 1)}, held: map[queue.Ref]*job{}}
	in.reporting, in.stopReporting = context.WithCancel(context.Background())
	in.running, in.kill = context.WithCancelCause(in.reporting)
	in.serving, in.stopServing = context.WithCancel(in.running)
	in.starting, in.stopStarting = context.WithCancel(in.serving)
	return in
}

// work returns when the worker has drained, or the ledger has declared it dead.
func (in *incarnation) work(ctx context.Context, hurry <-chan struct{}) error {
	defer in.stopReporting()
	err := retry.While(ctx, queue.Passing, func() error {
		err := in.ledger.Register(in.reporting, queue.Registration{
			Incarnation: in.id, ID: in.cfg.ID, Group: in.cfg.Group, Slots: in.cfg.Slots, MaxSessions: in.cfg.MaxSessions,
			MemoryMB: in.cfg.MemoryMB, Version: version.String(),
		})
		if err != nil {
			return err
		}
		return in.sessions.Reconcile(in.reporting)
	})
	if err != nil {
		return daemon.UnlessStopped(ctx, err)
	}
	var heart sync.WaitGroup
	heart.Go(in.beat)
	heart.Go(in.weed)
	heart.Go(func() { in.mendRollbacks(&in.tokens) })
	defer heart.Wait()
	defer in.deregister()

	sessionIntake, err := in.ledger.StartSessionIntake(in.cfg.ID, sessionTickets{in}, in.log)
	if err != nil {
		return err
	}
	var shifts sync.WaitGroup
	shifts.Go(func() {
		defer in.stopStarting()
		err = in.workShifts()
	})
	select {
	case <-ctx.Done():
	case <-in.starting.Done():
	}
	in.stopStarting()
	in.drain(&shifts, sessionIntake, hurry)
	return err
}

// drain returns when every job has let go.
func (in *incarnation) drain(shifts *sync.WaitGroup, sessionIntake *queue.Intake, hurry <-chan struct{}) {
	done := make(chan struct{})
	go func() {
		shifts.Wait() // slow while Redis is silent, which must not put off the deadline
		in.awaitSessions()
		in.stopServing()
		sessionIntake.Stop()
		in.jobs.Wait()
		in.sessionJobs.Wait()
		close(done)
	}()
	if busy := in.capacity.busySlots(); busy+in.sessions.Count() > 0 && in.running.Err() == nil {
		in.log.Info("waiting for running jobs and sessions; a second signal ends them", "busy_slots", busy, "sessions", in.sessions.Count(), "timeout", in.cfg.DrainTimeout)
	}
	select {
	case <-done:
	case <-in.running.Done():
	case <-hurry:
	case <-time.After(in.cfg.DrainTimeout):
	}
	in.kill(errStopped)
	overdue := time.AfterFunc(reportTimeout, in.stopReporting)
	defer overdue.Stop()
	<-done
	in.endSessions()
}

func (in *incarnation) deregister() {
	in.stopReporting()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := in.ledger.Deregister(ctx, in.id); err != nil {
		in.log.Warn("could not sign off, so the ledger will find this worker dead instead", "error", err)
	}
}

// beat keeps the incarnation alive for as long as it has results to report. An
// outage of Redis changes nothing here: only the ledger can declare it dead.
func (in *incarnation) beat() {
	nudges, stop := in.store.Nudges(in.id)
	defer stop()
	ticker := time.NewTicker(queue.HeartbeatInterval)
	defer ticker.Stop()
	trouble := telemetry.Trouble{Log: in.log, What: "send heartbeats"}
	for drainStarts := in.starting.Done(); ; {
		ctx, cancel := context.WithTimeout(in.reporting, 2*queue.HeartbeatInterval)
		news, err := in.ledger.Heartbeat(ctx, in.id, in.condition())
		cancel()
		switch {
		case in.reporting.Err() != nil:
			return
		case errors.Is(err, queue.ErrFenced):
			in.log.Error("the ledger has declared this worker dead: killing its jobs and registering anew")
			in.kill(err)
			return
		case err == nil:
			in.stock.want(news.Revisions)
			in.cancel(news.Cancels)
			in.sessions.Notice(news.Sessions)
			if in.rota.hear(news.Drain) {
				in.log.Info("an operator has drained or resumed this worker", "takes_jobs", !news.Drain)
			}
		}
		trouble.Note(err)
		select {
		case <-in.reporting.Done():
		case <-ticker.C:
		case <-nudges:
		case <-drainStarts:
			drainStarts = nil
		}
	}
}

// newJob returns a job that may start for as long as welcome lasts.
func (in *incarnation) newJob(welcome context.Context, ticket queue.Ticket, seat *seat) *job {
	token := results.NewToken()
	in.tokens.Store(token, nil)
	return &job{incarnation: in, welcome: welcome, seat: seat, hold: queue.Hold{Ref: ticket.Ref, Token: token, Ticket: ticket.Number}}
}

// track lets a cancel reach the job, until untrack.
func (in *incarnation) track(j *job) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.held[j.hold.Ref] = j
}

func (in *incarnation) untrack(j *job) {
	in.tokens.Delete(j.hold.Token)
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.held[j.hold.Ref] == j { // else a later attempt has arrived
		delete(in.held, j.hold.Ref)
	}
}

func (in *incarnation) cancel(refs []queue.Ref) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, ref := range refs {
		if j := in.held[ref]; j != nil {
			j.interrupt(errCanceled)
		}
	}
}
