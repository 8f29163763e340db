//go:build linux

package queue_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/fleetstatus"
	"github.com/sandq/sandq/internal/queue"
)

func (r *rig) census() *api.FleetStatus {
	r.t.Helper()
	census, err := r.Fleet.Census(ctx, []string{group})
	r.must(err)
	return fleetstatus.Describe(census)
}

func (r *rig) wants(when string, workers int) api.GroupStatus {
	r.t.Helper()
	g := r.census().Groups[0]
	r.same("workers wanted "+when, g.WorkersWanted, workers)
	return g
}

func TestWorkersWantedFollowTheWorkThatCouldStart(t *testing.T) {
	r := newRig(t)
	r.same("the reason of an idle group", r.wants("with nothing to do", 0).Waiting == nil, true)
	batch := r.batch("a:rows", 37)
	r.submit("b:urgent", priority(api.PriorityHigh))
	r.same("the reason", r.wants("before any has shown its size", 1).Waiting.Reason, api.WaitNoWorker)
	r.worker("w", 4)
	holds := []queue.Hold{r.start("w"), r.start("w")}
	r.same("the reason", r.wants("for 38 jobs", 10).Waiting.Reason, api.WaitSlots)
	r.beat("w", queue.Condition{Report: queue.WorkerReport{BusySlots: 4}})
	r.submit("b:more")
	r.wants("when the 2 that run take 4 slots, and 37 wait", 11)
	for seconds, workers := range map[float64]int{0.01: 2, 30: 6, 3600: 11} {
		r.beat("w", queue.Condition{Report: queue.WorkerReport{BusySlots: 4, Pace: queue.Pace{SlotSeconds: 5 * seconds, Jobs: 5}}})
		r.wants(fmt.Sprint("if a job takes ", seconds, " s"), workers)
	}
	r.beat("w", queue.Condition{Report: queue.WorkerReport{BusySlots: 4}})

	r.must(r.Shares.Set(ctx, map[string]queue.Share{"a": {Weight: 1, MaxRunning: 7}}))
	g := r.wants("under a cap", 3)
	r.same("queued, capped and running", []int64{g.Queued, g.Capped, g.Running}, []int64{37, 30, 2})
	r.same("tenants", r.census().Tenants, []api.TenantStatus{{Name: "a", Backlog: 32, Active: 5, MaxRunning: 7}, {Name: "b", Backlog: 1, Active: 1}})

	r.must(r.Shares.Set(ctx, nil))
	r.finish(holds[0], api.StatusFailed)
	r.must(r.Workers.Deregister(ctx, "w"))
	g = r.wants("from zero, by the size of the last worker", 10)
	r.same("results, also those that no worker gave", []int64{g.Results[api.StatusFailed], g.Results[api.StatusLost]}, []int64{1, 1})

	r.worker("w", 100)
	r.must(errorOf(r.Workers.SetDrain(ctx, "w", true)))
	r.beat("w", queue.Condition{Drained: true})
	r.same("the reason", r.wants("beside one that is drained", 2).Waiting.Reason, api.WaitDraining)
	r.must(r.Batches.Cancel(ctx, batch))
	r.must(r.Batches.CompletePendingWork(ctx, noNudge))
	_, _, err := r.Jobs.Cancel(ctx, queue.ParseRef("b:more"))
	r.must(err)
	r.wants("in the end", 0)
}

func TestFaultyWorkerDoesNotStandInForOneThatIsWanted(t *testing.T) {
	r := newRig(t)
	r.worker("w", 4)
	r.beat("w", queue.Condition{Report: queue.WorkerReport{Fault: "containerd is gone"}})
	r.submit("a:1")
	r.wants("beside the faulty one", 2)
}

func TestWorkersWantedKeepSessionsAndMakeRoomForThem(t *testing.T) {
	r := newRig(t)
	r.fails(errorOf(r.Sessions.Acquire(ctx, wanted("a:1", api.Lifetime{}))), queue.ErrUnserved)
	r.wants("after a session found none", 1)
	r.host("w", 1)
	session := r.session("a:1", api.Lifetime{})
	r.fails(errorOf(r.Sessions.Acquire(ctx, wanted("a:2", api.Lifetime{}))), queue.ErrSessionsFull)
	r.wants("after a session found them full", 2)
	r.host("idle", 1)
	r.wants("once there is room", 2)

	r.must(r.redis.Del(ctx, "sandq:turned-away:"+group).Err()) // as its expiry does
	for _, name := range []string{"a:x", "a:y", "a:z"} {
		r.submit(name, in(session))
	}
	g := r.wants("for jobs that only the session's worker can run", 1)
	r.same("sessions, queued jobs and their age", []any{g.Sessions, g.Queued, g.BacklogAgeS}, []any{1, 3, 0})
	r.must(r.Workers.Deregister(ctx, "w"))
	r.wants("while the session waits for its worker", 1)
}

func TestBacklogIsAsOldAsItsOldestJobWhereverThatWaits(t *testing.T) {
	r := newRig(t)
	// A census reads Redis's own clock.
	r.pass(r.redis.Time(ctx).Val().Add(-5 * time.Hour).Sub(r.now))
	hours := func(where string, want int) {
		t.Helper()
		r.same("the age with the oldest "+where, int(r.census().Groups[0].BacklogAgeS/3600), want)
	}
	old := r.submit("a:old")
	r.pass(3 * time.Hour)
	r.submit("a:new")
	hours("in a backlog", 5)
	r.worker("w", 1)
	hours("ticketed", 5)
	hold := r.take("w")
	r.beat("w", queue.Condition{Report: queue.WorkerReport{Waits: map[string]api.WaitReason{old.String(): api.WaitImage}}})
	hours("on a worker", 5)
	r.beat("w", queue.Condition{})
	r.must(r.Holds.Postpone(ctx, hold, time.Second, 0))
	hours("in its back-off", 5)
	_, _, err := r.Jobs.Cancel(ctx, old)
	r.must(err)
	hours("canceled", 2)
}
