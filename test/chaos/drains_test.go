//go:build linux

package chaos_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/test/fleet"
)

// takePatience is longer than a worker waits for the reply to a take, with its one repeat.
const takePatience = 12 * time.Second

// hibernationTime is usually enough for a worker to hear of a drain, and to hibernate its sessions.
const hibernationTime = 2 * time.Second

// operator drains and resumes one worker through the API, amid all other faults.
type operator struct {
	worker *fleet.Worker
	// wantsDrain is asked again and again.
	wantsDrain atomic.Pointer[func() bool]
	// endsSessions says that a drain does not wait for sessions to be quiet.
	endsSessions atomic.Bool
}

func (o *operator) String() string { return "the operator of " + o.worker.String() }

// startOperator gives orders for as long as the ledger differs from its wish, since one may fail or arrive late.
func startOperator(t *testing.T, f *fleet.Fleet, w *fleet.Worker) *operator {
	o := &operator{worker: w}
	o.resume()
	var working sync.WaitGroup
	t.Cleanup(working.Wait)
	working.Go(func() {
		for retry.Sleep(t.Context(), 100*time.Millisecond) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			asked, err := f.Ledger.Exists(ctx, "sandq:drain:"+w.ID).Result()
			switch wanted := (*o.wantsDrain.Load())(); {
			case err == nil && wanted && asked == 0:
				_, _ = f.Client.DrainWorker(ctx, w.ID, client.DrainOptions{EndSessions: o.endsSessions.Load()})
			case err == nil && !wanted && asked == 1:
				_, _ = f.Client.ResumeWorker(ctx, w.ID)
			}
			cancel()
		}
	})
	return o
}

func (o *operator) drainWhen(due func() bool) { o.wantsDrain.Store(&due) }

func (o *operator) drain() { o.drainWhen(func() bool { return true }) }

func (o *operator) resume() {
	o.drainWhen(func() bool { return false })
	o.endsSessions.Store(false)
}

func (o *operator) faults() []fault {
	var deliver func()
	return []fault{
		{kind: drained, target: o, ripe: o.worker.Busy, begin: o.drain, end: o.resume, longest: pastExpiry()},
		{kind: drainedLong, target: o, begin: o.drain, end: o.resume, shortest: 2 * restTime, slow: true},
		{
			kind: drainedAtOnce, target: o, end: o.resume, shortest: hibernationTime, longest: pastExpiry(),
			begin: func() {
				o.endsSessions.Store(true)
				o.drain()
			},
		},
		{
			kind: drainedLate, target: o, shortest: takePatience,
			begin: func() {
				var caught *atomic.Int64
				caught, deliver = o.worker.ToRedis.DelayTakes()
				o.drainWhen(func() bool { return caught.Load() > 0 })
			},
			end: func() {
				deliver()
				o.resume()
			},
		},
	}
}
