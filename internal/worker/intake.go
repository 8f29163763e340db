//go:build linux

package worker

import (
	"context"
	"log/slog"
	"sync"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/queue/tickets"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runtimetune"
	"github.com/sandq/sandq/internal/worker/executor"
	"github.com/sandq/sandq/internal/worker/slots"
)

// intake fetches tickets, and gives each one's job to the executor on a goroutine of its own.
type intake struct {
	incarnation string
	cfg         *Config
	ledger      *queue.Ledger
	life        *lifetime
	jobs        *heldJobs
	drain       *drainState
	slots       *slots.Scheduler
	executor    *executor.Executor
	log         *slog.Logger

	sessionIntake *tickets.Intake
	groupStopped  chan error
	executing     sync.WaitGroup
}

// start begins to fetch tickets. If it succeeds, call awaitGroupStopped and then stop.
func (in *intake) start() (err error) {
	if in.sessionIntake, err = in.ledger.Tickets.StartSessionIntake(in.cfg.ID, sessionTickets{in}, in.log); err != nil {
		return err
	}
	in.groupStopped = make(chan error, 1)
	go func() {
		defer in.life.starts.end(nil)
		in.groupStopped <- in.fetchForGroup()
	}()
	return nil
}

// fetchForGroup fetches the group's tickets whenever no operator has drained the worker.
// It returns once no job may start, and no ticket will come.
func (in *intake) fetchForGroup() error {
	for {
		acceptCtx, open := in.drain.awaitOpen(in.life.starts.ctx)
		if !open {
			return nil
		}
		groupIntake, err := in.ledger.Tickets.StartIntake(in.cfg.Group, groupTickets{in, acceptCtx}, in.log)
		if err != nil {
			return err
		}
		<-acceptCtx.Done()
		groupIntake.Stop()
	}
}

func (in *intake) awaitGroupStopped() error { return <-in.groupStopped }

// stop returns once the worker has let go of every job.
func (in *intake) stop() {
	in.sessionIntake.Stop()
	in.executing.Wait()
}

// execute does not block. The job may start for as long as startCtx lasts.
func (in *intake) execute(startCtx context.Context, ticket queue.Ticket, reservation *slots.Reservation) {
	job := executor.NewJob(ticket, in.incarnation, reservation, in.life.forJob(startCtx))
	in.hold(job, func() { in.executor.Execute(job) })
}

// resume takes up the background jobs that an earlier process has left running. It does not block.
func (in *intake) resume(found []runner.DetachedJob) {
	for _, each := range found {
		job, detached, err := executor.NewDetachedJob(each, in.incarnation, in.slots.ReserveInSession(), in.life.forJob(in.life.sessionStarts.ctx))
		if err != nil {
			in.log.Warn("killed a background job whose state cannot be read", "error", err)
			continue
		}
		in.hold(job, func() { in.executor.Resume(job, detached) })
	}
}

// hold counts a job as held while work runs, on a goroutine of its own.
func (in *intake) hold(job *executor.Job, work func()) {
	in.jobs.add(job)
	in.executing.Go(func() {
		defer in.jobs.remove(job)
		runtimetune.GrowStack()
		work()
	})
}

// groupTickets is the queue.Consumer of the group's tickets.
type groupTickets struct {
	intake *intake
	// acceptCtx is canceled when an operator drains the worker, or when it stops.
	acceptCtx context.Context
}

func (t groupTickets) AwaitRoom(ctx context.Context) int { return t.intake.slots.AwaitRoom(ctx) }

func (t groupTickets) Accept(ticket queue.Ticket) {
	t.intake.execute(t.acceptCtx, ticket, t.intake.slots.Reserve(ticket))
}

// sessionTickets is the queue.Consumer of the tickets of this worker's sessions. No other
// worker could take them.
type sessionTickets struct{ intake *intake }

func (t sessionTickets) AwaitRoom(context.Context) int { return max(t.intake.cfg.MaxSessions, 1) }

func (t sessionTickets) Accept(ticket queue.Ticket) {
	t.intake.execute(t.intake.life.sessionStarts.ctx, ticket, t.intake.slots.ReserveInSession())
}
