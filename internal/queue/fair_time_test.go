//go:build linux

package queue_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// simulate plays the worker "w" for a while, and returns each tenant's part of the slot time.
// A tenant's jobs all take as long. ended, unless nil, is told of each job's end.
func (r *rig) simulate(slots int, span time.Duration, takes map[string]time.Duration, ended func(tenant string)) map[string]float64 {
	type run struct {
		hold queue.Hold
		end  time.Time
	}
	var running []run
	parts := map[string]float64{}
	for stop := r.now.Add(span); r.now.Before(stop); {
		for len(running) < slots && len(r.tickets()) > 0 {
			hold := r.start("w")
			running = append(running, run{hold, r.now.Add(takes[hold.Ref.Tenant])})
		}
		slices.SortFunc(running, func(a, b run) int { return a.end.Compare(b.end) })
		step := running[0].end.Sub(r.now)
		for _, job := range running {
			parts[job.hold.Ref.Tenant] += step.Seconds() / span.Seconds() / float64(slots)
		}
		r.pass(step)
		r.finish(running[0].hold, api.StatusSucceeded)
		if ended != nil {
			ended(running[0].hold.Ref.Tenant)
		}
		running = running[1:]
		r.must(r.Tickets.Repair(ctx))
	}
	return parts
}

func TestBriefJobsGetHalfTheSlotTimeBesideLongOnes(t *testing.T) {
	takes := map[string]time.Duration{"long": 5 * time.Second, "brief": 200 * time.Millisecond}
	for _, slots := range []int{1, 3} {
		for _, longPriority := range []api.Priority{api.PriorityLow, api.PriorityHigh} {
			r := newRig(t)
			r.worker("w", slots)
			r.batch("long:x", 200, priority(longPriority))
			r.batch("brief:x", 600)
			if parts := r.simulate(slots, time.Minute, takes, nil); parts["brief"] < 0.4 || parts["long"] < 0.4 {
				t.Errorf("%d slots, with %s long jobs: the parts are %v", slots, longPriority, parts)
			}
		}
	}
}

func TestACallerWhoWaitsForEachResultKeepsItsSlot(t *testing.T) {
	r, sent := newRig(t), 0
	send := func(tenant string) {
		if tenant == "brief" {
			sent++
			r.submit(fmt.Sprint("brief:", sent))
		}
	}
	r.worker("w", 2)
	r.batch("long:x", 100)
	send("brief")
	takes := map[string]time.Duration{"long": 5 * time.Second, "brief": 200 * time.Millisecond}
	if parts := r.simulate(2, time.Minute, takes, send); parts["brief"] < 0.4 || parts["long"] < 0.4 {
		t.Errorf("the parts are %v", parts)
	}
}

func TestNoSlotIsKeptForAJobThatWaitsForItsImage(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	r.submit("long:first")
	first := r.start("w")
	r.submit("brief:stuck")
	r.pass(5 * time.Second)
	r.finish(first, api.StatusSucceeded)
	r.take("w")
	next := r.submit("long:next")
	r.same("the tickets while the brief job may yet start", len(r.tickets()), 0)
	r.pass(time.Second)
	r.must(r.Tickets.Repair(ctx))
	r.same("the next job", r.start("w").Ref, next)
}

func TestAJobMovesOnlyToAWorkerThatHasRoomAndEverLessOften(t *testing.T) {
	r := newRig(t)
	r.worker("w", 2)
	r.worker("other", 2)
	r.submit("a:wide")
	hold := r.take("w")
	expectMove := func(waited time.Duration, want bool) {
		t.Helper()
		moves, err := r.Holds.ShouldMove(ctx, hold, 2, 1000, waited)
		r.must(err)
		r.same("whether the job moves", moves, want)
	}
	r.beat("other", queue.Condition{FreeSlots: 1, FreeMemoryMB: 1000})
	expectMove(time.Minute, false)
	r.beat("other", queue.Condition{FreeSlots: 2, FreeMemoryMB: 999})
	expectMove(time.Minute, false)
	r.beat("other", queue.Condition{FreeSlots: 2, FreeMemoryMB: 1000})
	expectMove(250*time.Millisecond, true)
	expectMove(250*time.Millisecond, false)
	expectMove(500*time.Millisecond, true)
}
