//go:build linux

package queue_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
)

// atOnce makes n calls side by side.
func atOnce(n int, call func(i int)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { call(i) })
	}
	group.Wait()
}

func TestOneOfManyWorkersWithTheSameTicketGetsTheClaim(t *testing.T) {
	r := newRig(t)
	const workers = 16
	for i := range workers {
		r.worker(fmt.Sprint("w", i), 1)
	}
	ref := r.submit("a:job")
	ticket := r.tickets()[0]
	var claims atomic.Int64
	atOnce(workers, func(i int) {
		hold := queue.Hold{Ref: ref, Token: api.NewID()}
		if i%2 == 0 {
			_, _, _ = r.Holds.Take(ctx, ticket, fmt.Sprint("w", i), hold.Token)
		} else {
			_, _ = r.Holds.TakeAndClaim(ctx, ticket, fmt.Sprint("w", i), hold.Token, 1)
		}
		if _, err := r.Holds.Claim(ctx, hold, 1); err == nil {
			claims.Add(1)
		}
	})
	r.same("claims", claims.Load(), 1)
	r.expect(ref, api.StatusRunning, 1)
}

func TestTakeAndClaimIsSafeToRepeatAndRefusesWhatATakeWould(t *testing.T) {
	r := newRig(t)
	r.worker("w", 2)
	ref, canceled := r.submit("a:job"), r.submit("a:canceled")
	tickets := map[queue.Ref]queue.Ticket{}
	for _, ticket := range r.tickets() {
		tickets[ticket.Ref] = ticket
	}
	_, _, err := r.Jobs.Cancel(ctx, canceled)
	r.must(err)
	r.fails(errorOf(r.Holds.TakeAndClaim(ctx, tickets[canceled], "w", "token", 1)), queue.ErrNotHeld)
	r.fails(errorOf(r.Holds.TakeAndClaim(ctx, tickets[ref], "dead", "token", 1)), queue.ErrNotHeld)
	for range 2 {
		r.must(errorOf(r.Holds.TakeAndClaim(ctx, tickets[ref], "w", "token", 1)))
		r.expect(ref, api.StatusRunning, 1)
	}
	r.fails(errorOf(r.Holds.TakeAndClaim(ctx, tickets[ref], "w", "other", 1)), queue.ErrNotHeld)
	r.must(errorOf(r.Holds.Release(ctx, queue.Hold{Ref: ref, Token: "token"})))
	r.fails(errorOf(r.Holds.TakeAndClaim(ctx, tickets[ref], "w", "token", 1)), queue.ErrNotHeld)
	r.expect(ref, api.StatusQueued, 0)
}

func TestFirstFinishWins(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	r.submit("a:job", idempotent)
	hold := r.start("w")
	codes := make([]int, 8)
	atOnce(len(codes), func(i int) {
		if record, err := r.Holds.Finish(ctx, hold, api.StatusFailed, queue.Result{ExitCode: new(i + 1)}); err == nil {
			codes[i] = *record.Result.ExitCode
		}
	})
	r.same("a late loss", r.finish(hold, api.StatusLost).Status, api.StatusFailed)
	r.fails(errorOf(r.Holds.Claim(ctx, hold, 1)), queue.ErrNotHeld)
	final := r.expect(hold.Ref, api.StatusFailed, 1)
	for _, code := range codes {
		r.same("the exit code that a finisher was told", code, *final.ExitCode)
	}
}

func TestAcceptedJobAndItsClaimOutliveAKilledRedis(t *testing.T) {
	r := connect(t)
	r.must(r.Server.CheckSettings(ctx))
	r.worker("w", 1)
	r.submit("a:claimed")
	hold, waiting := r.start("w"), r.submit("a:waiting")
	r.server.Kill()
	r.fails(errorOf(r.Jobs.Get(ctx, waiting)), queue.ErrUnavailable)
	r.server.Restart(t)
	testenv.Eventually(t, "Redis answers", func() bool { return r.Ping(ctx) == nil })
	r.expect(waiting, api.StatusQueued, 0)
	r.same("the result", r.finish(hold, api.StatusSucceeded).Attempts, 1)
	r.audit()
}

func TestIdempotentJobBacksOffAndIsLostAfterThreeAttempts(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	ref := r.submit("a:job", idempotent)
	for attempt, pause := range []time.Duration{500 * time.Millisecond, 2 * time.Second} {
		r.finish(r.start("w"), api.StatusLost)
		r.expect(ref, api.StatusQueued, attempt+1)
		for tickets, wait := range []time.Duration{pause - time.Microsecond, time.Microsecond} {
			r.pass(wait)
			r.must(r.Jobs.FireTimers(ctx))
			r.same("tickets", len(r.tickets()), tickets)
		}
	}
	r.finish(r.start("w"), api.StatusLost)
	r.expect(ref, api.StatusLost, 3)
}

func TestLateJobExpiresWhereverItWaitsButNotOnceItRuns(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	var refs []queue.Ref
	for _, name := range []string{"a:running", "a:held", "a:ticketed", "a:backlog"} {
		refs = append(refs, r.submit(name, within(time.Second)))
	}
	r.start("w")
	held := r.take("w")
	r.pass(time.Second)
	r.fails(errorOf(r.Holds.Claim(ctx, held, 1)), queue.ErrNotHeld) // with no reaper
	r.must(r.Jobs.FireTimers(ctx))
	r.expect(refs[0], api.StatusRunning, 1)
	for _, ref := range refs[1:] {
		failure := r.expect(ref, api.StatusExpired, 0).Error
		r.same("the error", []any{failure.Code, failure.Retryable}, []any{api.CodeStartExpired, true})
	}
}

func TestCancelOfARunningJobIsARequestToItsWorker(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	r.submit("a:job", idempotent)
	hold := r.start("w")
	record, holder, err := r.Jobs.Cancel(ctx, hold.Ref)
	r.must(err)
	r.same("the cancel", []any{record.Status(), holder}, []any{api.StatusRunning, "w"})
	news, err := r.Workers.Heartbeat(ctx, "w", queue.Condition{})
	r.must(err)
	r.same("the news", news.Cancels, []queue.Ref{hold.Ref})
	r.must(r.Workers.Deregister(ctx, "w"))
	r.expect(hold.Ref, api.StatusLost, 1) // and not run again
}

func TestOutboxOffersAResultUntilItIsPublished(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	offered := func(after time.Duration, want int) {
		t.Helper()
		r.pass(after)
		records, err := r.Outbox.Lease(ctx)
		r.must(err)
		r.same("results on offer", len(records), want)
	}
	ref := r.submit("a:job")
	r.finish(r.start("w"), api.StatusSucceeded)
	offered(0, 0) // it is its worker's to publish
	offered(3*time.Second, 1)
	offered(0, 0)
	offered(5*time.Second, 1)
	r.must(r.Outbox.Remove(ctx, []queue.Ref{ref}))
	offered(time.Minute, 0)
}

func TestRetentionKeepsWhatIsNeededAndThenLeavesNoKey(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	r.blob("a", "input")
	r.same("another tenant's blob", errorOf(r.Jobs.Submit(ctx, newJob("b:job", needs("input")))), &queue.MissingBlobError{Digest: "input"})
	ref := r.submit("a:job", needs("input"))
	hold := r.start("w")
	r.outputFile(hold, "artifact")
	r.reapOld(retention / 2)
	r.must(errorOf(r.Holds.Finish(ctx, hold, api.StatusSucceeded, queue.Result{})))
	missing := func(want int) {
		t.Helper()
		gone, err := r.Blobs.Missing(ctx, "a", []string{"input", "artifact"})
		r.must(err)
		r.same("missing blobs", len(gone), want)
	}
	r.must(r.Retention.Sweep(ctx, retention))
	r.reapOld(retention - time.Microsecond)
	r.expect(ref, api.StatusSucceeded, 1)
	missing(0)
	r.reapOld(time.Microsecond)
	r.fails(errorOf(r.Jobs.Get(ctx, ref)), queue.ErrNotFound)
	missing(2)
	r.must(r.Workers.Deregister(ctx, "w"))
	r.expectEmpty()
}

func TestUnsafeSettingsAndNewerFormatsAreRefused(t *testing.T) {
	r := connect(t, "appendfsync everysec", "maxmemory-policy allkeys-lru")
	unsafe, _ := errors.AsType[*queue.UnsafeError](r.Server.CheckSettings(ctx))
	if unsafe == nil || len(unsafe.Faults) != 2 {
		t.Errorf("got %v, want two faults", unsafe)
	}
	r.must(r.redis.Set(ctx, "sandq:format", queue.LedgerVersion+1, 0).Err())
	if _, err := queue.Open(ctx, r.server.URL()); err == nil || queue.Temporary(err) {
		t.Errorf("a newer ledger was opened: %v", err)
	}
	r.must(r.redis.ConfigSet(ctx, "maxmemory-policy", "noeviction").Err())
	r.must(r.redis.ConfigSet(ctx, "maxmemory", "1").Err())
	r.fails(errorOf(r.Jobs.Submit(ctx, newJob("a:job"))), queue.ErrFull)
}
