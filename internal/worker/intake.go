//go:build linux

package worker

import (
	"context"
	"log/slog"
	"sync"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/queue/tickets"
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
	job := executor.NewJob(ticket, in.incarnation, reservation, executor.Lifetime{Start: startCtx, Run: in.life.runs.ctx, Deliver: in.life.deliveries.ctx})
	in.jobs.add(job)
	in.executing.Go(func() {
		defer in.jobs.remove(job)
		runtimetune.GrowStack()
		in.executor.Execute(job)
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

// sessionTickets is the queue.Consumer of the tickets of this worker's sessions. There is
// at most one for each session, and no other worker could take it.
type sessionTickets struct{ intake *intake }

func (t sessionTickets) AwaitRoom(context.Context) int { return max(t.intake.cfg.MaxSessions, 1) }

func (t sessionTickets) Accept(ticket queue.Ticket) {
	t.intake.execute(t.intake.life.sessionStarts.ctx, ticket, t.intake.slots.ReserveInSession(ticket))
}
