//go:build linux

package container

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// pollInterval is the shortest time between two readings of a container's memory.
	pollInterval = 10 * time.Millisecond
	// growthPerInterval is more memory than a job can take in that time.
	growthPerInterval = 64 << 20
	// maxPollIntervals bounds the wait between two readings, and releaseIntervals the wait for a
	// victim's memory to come back.
	maxPollIntervals = 25
	releaseIntervals = 100
)

// memoryGuard enforces the memory limit of a container while a job runs. The host's kernel would kill
// all of gVisor, so the cgroup's own limit is only a backstop above this one.
type memoryGuard struct {
	ceiling     int64
	used        func() (int64, error)
	killLargest func(context.Context) (found bool, err error)

	// kills counts the guard's victims.
	kills atomic.Int64
	// killedForWorker says that the session may have lost a process to the budget of all sessions.
	killedForWorker atomic.Bool
	// killing keeps two jobs that see one shortage from taking two victims.
	killing sync.Mutex
}

// start watches the container until stop is called.
func (g *memoryGuard) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for ctx.Err() == nil {
			headroom := g.headroom()
			if headroom < 0 {
				g.killIfStillOver(ctx)
			}
			intervals := min(max(headroom/growthPerInterval, 1), maxPollIntervals)
			sleep(ctx, time.Duration(intervals)*pollInterval)
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}

func (g *memoryGuard) headroom() int64 {
	used, _ := g.used() // a container without its cgroup uses none
	return g.ceiling - used
}

// killIfStillOver kills the largest process, as the kernel does, if the shortage lasts. gVisor takes a
// moment to give back what a program has freed.
func (g *memoryGuard) killIfStillOver(ctx context.Context) {
	g.killing.Lock()
	defer g.killing.Unlock()
	sleep(ctx, pollInterval)
	if ctx.Err() != nil || g.headroom() >= 0 {
		return
	}
	g.kills.Add(1) // before the job can end of it
	if found, err := g.killLargest(context.WithoutCancel(ctx)); err == nil && !found {
		g.kills.Add(-1)
	}
	for i := 0; i < releaseIntervals && ctx.Err() == nil && g.headroom() < 0; i++ {
		sleep(ctx, pollInterval)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
