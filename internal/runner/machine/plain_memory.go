//go:build linux

package machine

import (
	"context"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
)

const (
	// memoryGlance is the shortest time between two looks at a container's memory.
	memoryGlance = 10 * time.Millisecond
	// growthPerGlance is more than a job can take in that time.
	growthPerGlance = 64 << 20
)

// watchMemory enforces the memory limit of a plain container while a job runs. The host's
// kernel would kill all of gVisor, so its own limit is only a backstop above this one.
func (s *Session) watchMemory() (stop func()) {
	g, plain := s.groups.(*guestTracker)
	if !plain || !g.contained {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for ctx.Err() == nil {
			room := g.room()
			if room < 0 {
				g.relieve(ctx)
			}
			pause(ctx, min(max(time.Duration(room/growthPerGlance), 1), 25)*memoryGlance)
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (g *guestTracker) room() int64 {
	used, _ := g.session.cgroups.memory() // a container without its cgroup uses none
	return g.session.file.MemoryCeiling - used
}

// relieve kills the largest process, as the kernel does, if the shortage lasts.
// gVisor takes a moment to give back what a program has freed.
func (g *guestTracker) relieve(ctx context.Context) {
	g.killing.Lock()
	defer g.killing.Unlock()
	if pause(ctx, memoryGlance); ctx.Err() != nil || g.room() >= 0 {
		return
	}
	g.kills.Add(1) // before the job can end of it
	if reply, err := g.tend(context.WithoutCancel(ctx), wire.KillLargest, ""); err == nil && !reply.Done {
		g.kills.Add(-1)
	}
	for i := 0; i < 100 && ctx.Err() == nil && g.room() < 0; i++ {
		pause(ctx, memoryGlance)
	}
}

// meterMemory returns how far a plain container's peak is above its present use, or 0 if that is not known.
func (s *Session) meterMemory() (growth func() int64) {
	if s.file.Runtime == api.RuntimeProcess {
		return func() int64 { return 0 }
	}
	dir := s.cgroups.dir("memory")
	now, peak := dir+"/memory.current", dir+"/memory.peak"
	if !s.cgroups.unified {
		now, peak = dir+"/memory.usage_in_bytes", dir+"/memory.max_usage_in_bytes"
		_ = writeSetting(peak, 0) // else it may be that of the container's start
	}
	before, _ := readCounter(now, "")
	return func() int64 {
		most, _ := readCounter(peak, "")
		return max(most-before, 0)
	}
}
