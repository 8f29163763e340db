//go:build linux

package queue_test

import (
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/fleetstatus"
	"github.com/sandq/sandq/internal/queue"
)

func (r *rig) waits(ref queue.Ref, reason api.WaitReason, ahead int) *api.Waiting {
	r.t.Helper()
	waiting, err := fleetstatus.WhyWaiting(ctx, r.Jobs, r.Workers, ref)
	r.must(err)
	r.same(ref.String()+" waits, saying "+waiting.Message, []any{waiting.Reason, waiting.Ahead}, []any{reason, ahead})
	return waiting
}

func (r *rig) beat(worker string, c queue.Condition) queue.HeartbeatReply {
	r.t.Helper()
	news, err := r.Workers.Heartbeat(ctx, worker, c)
	r.must(err)
	return news
}

func (r *rig) expectWorker(state api.WorkerState) {
	r.t.Helper()
	worker, err := r.Workers.Get(ctx, "w")
	r.must(err)
	r.same("the worker", worker.State, state)
}

func TestQueuedJobHasAReasonAtEachStep(t *testing.T) {
	r := newRig(t)
	first, second, third := r.submit("a:1"), r.submit("a:2"), r.submit("a:3")
	r.waits(first, api.WaitNoWorker, 0)
	r.worker("w", 2)
	r.waits(first, api.WaitSlots, 0)
	r.waits(second, api.WaitSlots, 1)
	r.waits(third, api.WaitSlots, 2)

	r.beat("w", queue.Condition{Stopping: true})
	r.waits(first, api.WaitDraining, 0)
	r.beat("w", queue.Condition{Report: queue.WorkerReport{Fault: "no containerd"}})
	r.waits(first, api.WaitWorkerFault, 0)
	r.beat("w", queue.Condition{})

	hold := r.take("w")
	r.same("its worker", r.waits(first, api.WaitStarting, 0).Worker, "w")
	for _, reason := range []api.WaitReason{api.WaitImage, api.WaitInputs, api.WaitSlots} {
		r.beat("w", queue.Condition{Report: queue.WorkerReport{Waits: map[string]api.WaitReason{first.String(): reason}}})
		r.waits(first, reason, 0)
	}
	r.must(errorOf(r.Holds.SetBack(ctx, hold, api.NewError(api.CodeSandboxFailed, "no"))))
	r.same("the end of the back-off", r.waits(first, api.WaitBackoff, 0).RetryAt.Sub(r.now), time.Second/2)
	r.waits(r.start("w").Ref, api.WaitNone, 0)

	r.must(r.Shares.Set(ctx, map[string]queue.Share{"a": {Weight: 1, MaxRunning: 2}}))
	r.waits(r.submit("a:4"), api.WaitTenantCap, 0)
	r.waits(r.submit("a:5"), api.WaitTenantCap, 1)
	r.fails(errorOf(fleetstatus.WhyWaiting(ctx, r.Jobs, r.Workers, queue.ParseRef("b:1"))), queue.ErrNotFound)
}

func TestJobOfASessionWaitsForItsStartItsTurnAndItsWorker(t *testing.T) {
	r := newRig(t)
	r.host("w", 1)
	session, err := r.Sessions.Acquire(ctx, wanted("a:key", api.Lifetime{}))
	r.must(err)
	first, second := r.submit("a:1", in(session.Ref)), r.submit("a:2", in(session.Ref))
	r.waits(first, api.WaitSessionStart, 0)
	r.ready(session.Ref)
	r.must(errorOf(r.Workers.SetDrain(ctx, "w", true))) // which is nothing to a session's jobs
	r.waits(first, api.WaitStarting, 0)
	r.waits(second, api.WaitSessionTurn, 1)
	r.must(r.Workers.Deregister(ctx, "w"))
	r.waits(first, api.WaitWorkerAbsent, 0)
}

func TestDrainEndsOnlyWhenTheWorkerSaysSoAndOutlastsARestart(t *testing.T) {
	r := newRig(t)
	r.fails(errorOf(r.Workers.SetDrain(ctx, "w", true)), queue.ErrNotFound)
	r.host("w", 1)
	r.submit("a:running")
	hold := r.start("w")
	r.must(errorOf(r.Workers.SetDrain(ctx, "w", true)))
	r.submit("a:later")
	r.same("tickets", len(r.tickets()), 0)
	r.fails(errorOf(r.Sessions.Acquire(ctx, wanted("a:key", api.Lifetime{}))), queue.ErrUnserved)
	r.same("the order", r.beat("w", queue.Condition{}).Drain, true)
	r.finish(hold, api.StatusSucceeded)
	r.expectWorker(api.WorkerDraining) // a ticket may be on its way to it
	r.beat("w", queue.Condition{Drained: true})
	r.expectWorker(api.WorkerDrained)

	r.must(errorOf(r.Workers.SetDrain(ctx, "w", false)))
	r.same("the order", r.beat("w", queue.Condition{Drained: true}).Drain, false)
	r.expectWorker(api.WorkerActive)
	r.same("tickets", len(r.tickets()), 1)
	r.must(errorOf(r.Workers.SetDrain(ctx, "w", true)))
	r.expectWorker(api.WorkerDraining) // its last word was of the earlier drain

	r.must(r.Workers.Deregister(ctx, "w"))
	r.same("the drain of a worker that is gone expires", r.redis.TTL(ctx, "sandq:drain:w").Val() > 0, true)
	r.must(r.Workers.Register(ctx, queue.Registration{Incarnation: "again", ID: "w", Group: group, Slots: 1}))
	r.expectWorker(api.WorkerDraining)
	r.same("that of a live one does not", r.redis.TTL(ctx, "sandq:drain:w").Val() < 0, true)
	r.beat("again", queue.Condition{Stopping: true})
	r.must(errorOf(r.Workers.SetDrain(ctx, "w", false)))
	r.expectWorker(api.WorkerDraining) // its process is stopping
}
