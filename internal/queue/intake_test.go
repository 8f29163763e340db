//go:build linux

package queue_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
)

// inbox is a consumer that has room for as many tickets as the test gives it.
type inbox struct {
	room    atomic.Int64
	tickets chan queue.Ticket
}

func newInbox(room int64) *inbox {
	in := &inbox{tickets: make(chan queue.Ticket, 100)}
	in.room.Store(room)
	return in
}

func (in *inbox) AwaitRoom(ctx context.Context) int {
	for in.room.Load() <= 0 && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	return int(in.room.Load())
}

func (in *inbox) Accept(ticket queue.Ticket) {
	in.room.Add(-1)
	in.tickets <- ticket
}

func (in *inbox) next(t *testing.T) queue.Ticket {
	t.Helper()
	testenv.Eventually(t, "a ticket comes", func() bool { return len(in.tickets) > 0 })
	return <-in.tickets
}

func (r *rig) intake(t *testing.T, in *inbox) {
	intake, err := r.Tickets.StartIntake(group, in, testenv.Logger(t))
	r.must(err)
	t.Cleanup(intake.Stop)
}

func (r *rig) awaitWaiters(t *testing.T, n int) {
	testenv.Eventually(t, "all workers wait", func() bool {
		return r.redis.InfoMap(ctx, "clients").Item("Clients", "blocked_clients") == fmt.Sprint(n)
	})
}

// calls returns how often Redis has run a command to its end since its statistics were reset.
func (r *rig) calls(command string) (n int) {
	stats := r.redis.InfoMap(ctx, "commandstats").Item("Commandstats", "cmdstat_"+command)
	_, _ = fmt.Sscanf(stats, "calls=%d", &n)
	return n
}

func TestAsynqReadsOurTickets(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	ref := r.submit(strings.Repeat("t", 64) + ":" + strings.Repeat("j", 64)) // its length takes two bytes
	tasks, err := asynq.NewInspectorFromRedisClient(r.redis).ListPendingTasks("sandq." + group + ".normal")
	r.must(err)
	r.same("the task", []any{len(tasks), tasks[0].Type, tasks[0].State, tasks[0].Timeout}, []any{1, "sandq:ticket", asynq.TaskStatePending, time.Minute})
	in := newInbox(1)
	r.intake(t, in)
	ticket := in.next(t)
	r.same("whether it has a preview", ticket.Preview != nil, true)
	ticket.Preview = nil
	r.same("the ticket", ticket, queue.Ticket{Ref: ref, Number: r.tickets()[0].Number, Weight: 1})
}

func TestTicketWakesOneWorkerAndIdleOnesDoNotPoll(t *testing.T) {
	r := newRig(t)
	const workers = 6
	r.worker("w", workers)
	in := newInbox(100)
	for range workers {
		r.intake(t, in)
	}
	r.awaitWaiters(t, workers)
	r.must(r.redis.ConfigResetStat(ctx).Err())
	began := time.Now()
	r.submit("a:job")
	in.next(t)
	// Each worker dequeues from one goroutine, so one that is blocked in Redis cannot be polling.
	r.awaitWaiters(t, workers)
	r.same("looks into the two lanes", r.calls("llen"), 2)
	if waits, most := r.calls("blpop"), 1+workers*int(1+time.Since(began)/(5*time.Second)); waits > most {
		t.Errorf("the workers began %d waits, want at most %d", waits, most)
	}
}

func TestWorkerTakesHighTicketsFirstButNotForEver(t *testing.T) {
	r := newRig(t)
	r.worker("w", 20)
	for i := range 20 {
		r.submit(fmt.Sprint("a:low", i), priority(api.PriorityLow))
		r.submit(fmt.Sprint("a:high", i), priority(api.PriorityHigh))
	}
	in := newInbox(18)
	r.intake(t, in)
	order := ""
	for range 18 {
		order += map[bool]string{true: "H", false: "l"}[in.next(t).High]
	}
	r.same("the order", order, "HHHHHHHHlHHHHHHHHl")
	r.same("tickets left for workers with room", r.redis.LLen(ctx, "sandq:bell:g.high").Val()+r.redis.LLen(ctx, "sandq:bell:g.normal").Val(), 22)
}

func TestLostTicketAndLostWakeUpAreReplaced(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	ref := r.submit("a:job")
	r.must(r.redis.Del(ctx, "sandq:bell:g.normal").Err())
	in := newInbox(2)
	r.intake(t, in)
	r.must(r.Tickets.Repair(ctx))
	first := in.next(t) // which its worker never acts on
	r.pass(2 * time.Second)
	r.must(r.Tickets.Repair(ctx))
	r.same("the second ticket's number", in.next(t).Number, first.Number)
	r.same("its job", r.take("w").Ref, ref)
}

func TestTasksAreGoneOnceTheIntakeHasStopped(t *testing.T) {
	r := newRig(t)
	r.worker("w", 20)
	r.batch("a:b", 20)
	in := newInbox(20)
	intake, err := r.Tickets.StartIntake(group, in, testenv.Logger(t))
	r.must(err)
	for range 20 {
		in.next(t)
	}
	intake.Stop()
	r.same("what is left of the tasks", r.redis.Keys(ctx, "asynq:{sandq.g.normal}:*").Val(), "[]")
}
