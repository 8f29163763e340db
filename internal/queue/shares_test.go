//go:build linux

package queue_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// turns runs jobs one at a time, and counts them by tenant, and by batch or id without its number.
func (r *rig) turns(n int) map[string]int {
	r.t.Helper()
	turns := map[string]int{}
	for range n {
		hold := r.start("w")
		r.pass(time.Second / 2)
		name := r.finish(hold, api.StatusSucceeded).Batch
		if name == "" {
			name = strings.TrimRight(hold.Ref.ID, "0123456789")
		}
		turns[hold.Ref.Tenant+":"+name]++
	}
	return turns
}

// expectTurns allows each flow to be one turn ahead or behind.
func (r *rig) expectTurns(want map[string]int) {
	r.t.Helper()
	total := 0
	for _, n := range want {
		total += n
	}
	got := r.turns(total)
	for flow, n := range want {
		if got[flow] < n-1 || got[flow] > n+1 {
			r.t.Fatalf("got the turns %v, want %v", got, want)
		}
	}
}

func (r *rig) submitMany(name string, n int, options ...option) {
	for i := range n {
		r.submit(fmt.Sprint(name, i), options...)
	}
}

func TestTenantsShareByWeightHoweverManyBatchesTheyHave(t *testing.T) {
	r := newRig(t)
	r.must(r.Shares.Set(ctx, map[string]queue.Share{"heavy": {Weight: 3}}))
	r.batch("heavy:x", 100)
	r.batch("light:x", 100)
	r.batch("light:y", 100)
	r.worker("w", 1)
	r.expectTurns(map[string]int{"heavy:x": 30, "light:x": 5, "light:y": 5})
}

func TestLatecomerGetsItsShareAndNoMore(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	r.batch("a:early", 200)
	r.turns(30)
	r.batch("a:late", 100)
	r.batch("b:late", 100)
	r.turns(2)
	r.expectTurns(map[string]int{"a:early": 5, "a:late": 5, "b:late": 10})
}

func TestLowGetsOneTurnToNormalsEight(t *testing.T) {
	r := newRig(t)
	r.batch("a:low", 50)
	r.submitMany("a:normal", 50)
	r.worker("w", 1)
	r.expectTurns(map[string]int{"a:normal": 32, "a:low": 4})
}

func TestHighJobNeedsNoTurnBehindABatch(t *testing.T) {
	r := newRig(t)
	r.worker("w", 2)
	r.batch("a:huge", 1000)
	r.same("tickets of the batch", len(r.tickets()), 2)
	high := r.submit("a:high", priority(api.PriorityHigh))
	r.same("the next job", r.take("w").Ref, high)
}

func TestCapHoldsOneTenantBackAndNotTheOthers(t *testing.T) {
	r := newRig(t)
	r.must(r.Shares.Set(ctx, map[string]queue.Share{"capped": {Weight: 100, MaxRunning: 2}}))
	r.worker("w", 8)
	r.batch("capped:x", 20)
	first := r.start("w")
	r.start("w")
	r.same("tickets at the cap", len(r.tickets()), 0)
	free := r.submit("free:job")
	r.same("the next job", r.start("w").Ref, free)
	r.finish(first, api.StatusSucceeded)
	r.same("tickets after a finish", len(r.tickets()), 1)
	r.must(r.Shares.Set(ctx, nil))
	r.same("tickets without a cap", len(r.tickets()), 8)
}

func TestUnderACapHighGoesFirstAndLowStillMoves(t *testing.T) {
	r := newRig(t)
	r.must(r.Shares.Set(ctx, map[string]queue.Share{"a": {Weight: 1, MaxRunning: 1}}))
	r.worker("w", 4)
	r.batch("a:low", 50)
	running := r.start("w")
	r.submitMany("a:high", 50, priority(api.PriorityHigh))
	r.finish(running, api.StatusSucceeded)
	r.same("the first turns", r.turns(8), map[string]int{"a:high": 8})
	r.expectTurns(map[string]int{"a:high": 24, "a:low": 3})
}

func TestJobOfAGroupWithoutWorkersDoesNotUseUpTheCap(t *testing.T) {
	r := newRig(t)
	r.must(r.Shares.Set(ctx, map[string]queue.Share{"a": {Weight: 1, MaxRunning: 1}}))
	r.worker("w", 1)
	r.must(r.Workers.Register(ctx, queue.Registration{Incarnation: "gone", ID: "gone", Group: "other", Slots: 1}))
	stranded := r.submit("a:stranded", func(job *queue.NewJob) { job.Group = "other" })
	behind := r.submit("a:behind")
	r.must(r.Workers.Deregister(ctx, "gone"))
	r.must(r.Tickets.Repair(ctx))
	r.same("the next job", r.start("w").Ref, behind)
	r.expect(stranded, api.StatusQueued, 0)
}
