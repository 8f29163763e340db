//go:build linux

package queue_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// watch lets time pass under a reaper's eye while these workers beat, and returns the dead.
func (r *rig) watch(d time.Duration, beating ...string) (dead []string) {
	r.t.Helper()
	for range d / time.Second {
		r.pass(time.Second)
		for _, worker := range beating {
			r.must(errorOf(r.Workers.Heartbeat(ctx, worker, queue.Condition{})))
		}
		ids, err := r.Workers.ReapSilent(ctx, expiry, queue.DefaultSessionGrace)
		r.must(err)
		dead = append(dead, ids...)
	}
	return dead
}

func TestSilentWorkerIsFencedAndOnlyItsClaimedJobsAreLost(t *testing.T) {
	r := newRig(t)
	r.worker("silent", 300)
	r.worker("sound", 1)
	r.watch(expiry+time.Second, "silent", "sound")
	r.submit("a:claimed")
	claimed := r.start("silent")
	for i := range 250 { // more than one step
		r.submit(fmt.Sprint("a:", i))
	}
	var held queue.Hold
	for _, ticket := range r.tickets() {
		held = queue.Hold{Ref: ticket.Ref, Token: api.NewID()}
		_, _, err := r.Holds.Take(ctx, ticket, "silent", held.Token)
		r.must(err)
	}
	r.same("dead before the expiry", r.watch(expiry-time.Second, "sound"), []string{})
	r.same("dead", r.watch(time.Second, "sound"), []string{"silent"})

	r.fails(errorOf(r.Workers.Heartbeat(ctx, "silent", queue.Condition{})), queue.ErrFenced)
	r.fails(errorOf(r.Holds.Claim(ctx, held, 1)), queue.ErrNotHeld)
	_, _, err := r.Holds.Take(ctx, r.tickets()[0], "silent", "token")
	r.fails(err, queue.ErrNotHeld)
	lost := r.finish(claimed, api.StatusSucceeded)
	r.same("a late result", []any{lost.Status, lost.Error.Code, lost.Error.Retryable, lost.OutputLost}, []any{api.StatusLost, api.CodeWorkerLost, false, true})
	r.same("jobs still held", r.redis.Exists(ctx, "sandq:held:silent").Val(), 0)
	r.expect(r.start("sound").Ref, api.StatusRunning, 1)
}

func TestWorkersGetAWholeExpiryAfterAnOutage(t *testing.T) {
	r := newRig(t)
	r.worker("returns", 1)
	r.worker("gone", 1)
	r.watch(expiry+time.Second, "returns", "gone")
	r.pass(time.Minute)
	r.same("dead just after the outage", r.watch(expiry-time.Second), []string{})
	r.same("dead later", r.watch(2*time.Second, "returns"), []string{"gone"})
}

func TestDrainingWorkerOffersNoSlots(t *testing.T) {
	r := newRig(t)
	r.worker("w", 3)
	for _, draining := range []bool{true, false} {
		r.must(errorOf(r.Workers.Heartbeat(ctx, "w", queue.Condition{Stopping: draining})))
		served, err := r.Workers.HasSlots(ctx, group)
		r.must(err)
		r.same("served", served, !draining)
		r.submit("a:job")
		r.same("a ticket is out", len(r.tickets()) == 1, !draining)
	}
}
