//go:build linux

package queue_test

import (
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// dieAfterOneStep does the first step of a batch's work, as a dispatcher that then dies.
func (r *rig) dieAfterOneStep(ref queue.BatchRef) {
	r.t.Helper()
	r.wire.cutIn.Store(2)
	r.fails(r.Batches.CompleteWork(ctx, ref, noNudge), queue.ErrUnavailable)
}

func TestUpkeepCompletesACancelAndNoRowStartsMeanwhile(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	ref := r.batch("a:b", 450)
	running := r.start("w")
	r.must(r.Batches.Cancel(ctx, ref))
	r.dieAfterOneStep(ref)
	r.expectBatch(ref, api.BatchClosed, counts{api.StatusRunning: 1, api.StatusCanceled: 199, api.StatusQueued: 250})
	ticket := r.tickets()[0]
	_, _, err := r.Holds.Take(ctx, ticket, "w", "token")
	r.fails(err, queue.ErrNotHeld)
	r.expect(ticket.Ref, api.StatusCanceled, 0)

	r.must(r.Batches.CompletePendingWork(ctx, noNudge))
	r.expectBatch(ref, api.BatchClosed, counts{api.StatusRunning: 1, api.StatusCanceled: 449})
	r.finish(running, api.StatusCanceled)
	r.expectBatch(ref, api.BatchFinished, counts{api.StatusCanceled: 450})
}

func TestUpkeepCompletesARetryWhichTakesEachRowOnce(t *testing.T) {
	r := newRig(t)
	r.blob("a", "input")
	ref := r.batch("a:b", 450, within(time.Second), needs("input"))
	r.must(r.Batches.Close(ctx, ref))
	r.pass(time.Second)
	r.must(r.Jobs.FireTimers(ctx))
	r.reapOld(retention - time.Second) // the blob has long been unused, but is pinned
	r.must(r.Batches.Retry(ctx, ref, 1))
	r.dieAfterOneStep(ref)
	page, err := r.Rows.ByLine(ctx, ref, 300, 10)
	r.must(err)
	r.same("rows that are about to be replaced", page.Jobs, []queue.Ref{})

	r.pass(time.Second)
	r.must(r.Jobs.FireTimers(ctx)) // the new jobs fail again while the round goes on
	r.expectBatch(ref, api.BatchClosed, counts{api.StatusExpired: 450})
	r.must(r.Batches.Retry(ctx, ref, 1))
	r.reapOld(0)
	r.expectBatch(ref, api.BatchClosed, counts{api.StatusExpired: 200, api.StatusQueued: 250})
	r.same("retry_of", r.expect(ref.Row(450, 1), api.StatusQueued, 0).RetryOf, ref.Row(450, 0).ID)
	r.fails(errorOf(r.Jobs.Get(ctx, ref.Row(1, 2))), queue.ErrNotFound)
}

func TestRetentionCountsFromABatchsEndAndLeavesATombstone(t *testing.T) {
	r := newRig(t)
	r.worker("w", 1)
	ref := r.batch("a:b", 450)
	r.finish(r.start("w"), api.StatusSucceeded)
	r.reapOld(3 * retention)
	r.must(r.Batches.Cancel(ctx, ref))
	r.reapOld(0)
	r.reapOld(retention - time.Second)
	r.expect(ref.Row(1, 0), api.StatusSucceeded, 1)

	r.pass(time.Second)
	r.must(r.Retention.Sweep(ctx, retention))
	r.dieAfterOneStep(ref)
	for range 2 {
		r.fails(errorOf(r.Rows.ByFinish(ctx, ref, 300, 10)), queue.ErrExpired)
		r.fails(r.Batches.Create(ctx, ref, "print", queue.BatchHead{}), queue.ErrExpired)
		r.fails(r.Rows.Append(ctx, ref, newRows(1, 1)), queue.ErrExpired)
		r.reapOld(0)
	}
	if ttl := r.redis.TTL(ctx, "sandq:batch:a:b").Val(); ttl > queue.TombstoneTime || ttl < queue.TombstoneTime-time.Hour {
		t.Errorf("the tombstone stays for %s", ttl)
	}
	r.must(r.Workers.Deregister(ctx, "w"))
	r.expectEmpty()
}

func TestAbandonedOpenBatchExpires(t *testing.T) {
	r := newRig(t)
	ref := r.batch("a:b", 0)
	r.reapOld(retention - time.Second)
	r.expectBatch(ref, api.BatchOpen, counts{})
	r.reapOld(time.Second)
	r.fails(errorOf(r.Batches.Get(ctx, ref)), queue.ErrExpired)
}

func TestOldestBatchIsTheOldestOfFormat1ThatIsKept(t *testing.T) {
	r := connect(t, "appendonly no")
	age := func() time.Duration {
		_, age, err := r.Batches.Oldest(ctx)
		r.must(err)
		return age
	}
	r.batch("a:present", 0)
	r.same("with none", age(), time.Duration(0))
	ofFormat1 := func(name string) {
		r.batch(name, 0)
		r.must(r.redis.ZAdd(ctx, "sandq:batch-starts", redis.Z{Member: name, Score: float64(time.Now().UnixMicro())}).Err())
	}
	began := time.Now()
	ofFormat1("a:old")
	between := time.Now()
	ofFormat1("a:new")
	if least, got := time.Since(between), age(); got < least || got > time.Since(began) {
		t.Errorf("got the age %s, want %s or a little more", got, least)
	}
	r.must(r.Retention.Sweep(ctx, 0))
	r.same("with none kept", age(), time.Duration(0))
}

func TestConcurrentAppendsOfTheSameRowsQueueEachOnce(t *testing.T) {
	r := newRig(t)
	ref := r.batch("a:b", 0)
	failures := make([]error, 4)
	atOnce(len(failures), func(i int) { failures[i] = r.Rows.Append(ctx, ref, newRows(1+50*i, 300+50*i)) })
	r.must(errors.Join(failures...))
	r.expectBatch(ref, api.BatchOpen, counts{api.StatusQueued: 450})
	r.same("a row without its blob", r.Rows.Append(ctx, ref, newRows(450, 451, needs("absent"))), "line 451: there is no blob absent")
	r.fails(errorOf(r.Jobs.Submit(ctx, newJob(ref.Row(451, 3).String()))), queue.ErrRowID)
}
