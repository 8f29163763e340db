//go:build linux

package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
)

// tracker knows which processes belong to each run of a session. See sessionGroups.
type tracker interface {
	open(run string) (fds []int, err error)
	runs() []string
	sweep(run string) bool
	cpuTime(run string) (time.Duration, error)
	kill(ctx context.Context, run string, spareFirst bool) error
	// disown parts an interpreter from the children that a job has left, and returns their run, if any.
	disown(run string) string
	setFrozen(bool) error
	frozen() bool
	setBusy(bool) error
	setQuota(cpus float64) error
	// memoryKills counts the processes of a run that were killed for memory.
	memoryKills(run string) int64
	shortages() shortages
	memory() (int64, error)
}

// track chooses the session's tracker, once its file is known.
func (s *Session) track() {
	s.cgroups.cpus, s.groups = s.file.CPUs, &s.cgroups
	if s.file.Runtime != "" {
		s.groups = &guestTracker{session: s, contained: s.file.Runtime != api.RuntimeProcess}
	}
}

// guestTracker asks a plain guest. A container also has one cgroup for all that is in it.
type guestTracker struct {
	session   *Session
	contained bool
	isFrozen  atomic.Bool
	// overhead is the CPU time of a passing container before its job.
	overhead atomic.Int64
	// kills counts what watchMemory has killed, and killing keeps two of those from taking two victims.
	kills   atomic.Int64
	killing sync.Mutex
}

func (g *guestTracker) tend(ctx context.Context, what wire.Tending, run string) (wire.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, killGrace)
	defer cancel()
	return g.session.once(ctx, wire.SessionCall{Tend: what, Run: run})
}

func (g *guestTracker) measure(run string) (wire.Usage, error) {
	reply, err := g.tend(context.Background(), wire.Measure, run)
	if err != nil || reply.Usage == nil {
		return wire.Usage{}, errors.Join(errors.New("the guest did not say what the job has used"), err)
	}
	return wire.Usage{CPU: max(reply.Usage.CPU, 0), Memory: max(reply.Usage.Memory, 0)}, nil
}

// metered says that the cgroup has the usage of one job, which no process can then evade.
func (g *guestTracker) metered() bool { return g.contained && g.session.passing }

func (g *guestTracker) open(string) ([]int, error) {
	if !g.metered() {
		return nil, nil
	}
	used, err := g.session.cgroups.cpuTime("")
	g.overhead.Store(int64(used))
	return nil, err
}

// runs lists those that are marked, since the others need no sweep.
func (g *guestTracker) runs() (runs []string) {
	entries, _ := os.ReadDir(g.session.path(""))
	for _, entry := range entries {
		if name := entry.Name(); name != sessionFileName && name != interpreterFile {
			runs = append(runs, name)
		}
	}
	return runs
}

func (g *guestTracker) sweep(string) bool { return true }

func (g *guestTracker) cpuTime(run string) (time.Duration, error) {
	if !g.metered() {
		usage, err := g.measure(run)
		return usage.CPU, err
	}
	overhead := time.Duration(g.overhead.Load())
	if overhead == 0 { // it has not started
		return 0, nil
	}
	used, err := g.session.cgroups.cpuTime("")
	return used - overhead, err
}

// kill ends the processes of all runs if run is empty.
func (g *guestTracker) kill(ctx context.Context, run string, spareFirst bool) error {
	if g.session.passing { // whose one run cannot then hide a process by changing its brand
		run = ""
	}
	what := map[bool]wire.Tending{false: wire.KillAll, true: wire.KillChildren}[spareFirst]
	for round := 0; ; round++ {
		if reply, err := g.tend(ctx, what, run); err != nil || reply.Done {
			return err
		}
		if ctx.Err() != nil {
			return fmt.Errorf("processes would not end: %w", context.Cause(ctx))
		}
		if cpus := g.session.file.CPUs; round == 1 { // see Sandbox.unthrottle
			_ = g.setQuota(max(cpus, float64(runtime.NumCPU())))
			defer func() { _ = g.setQuota(cpus) }()
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func (g *guestTracker) disown(run string) string {
	_, _ = g.tend(context.Background(), wire.Disown, run) // one that it misses merely counts as the next job's
	return ""
}

func (g *guestTracker) setFrozen(frozen bool) error {
	what := map[bool]wire.Tending{false: wire.Thaw, true: wire.Freeze}[frozen]
	for deadline := time.Now().Add(killGrace); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if reply, err := g.tend(context.Background(), what, ""); err != nil || reply.Done {
			g.isFrozen.Store(frozen)
			return err
		}
	}
	return errors.New("its processes would not stop")
}

func (g *guestTracker) frozen() bool { return g.isFrozen.Load() }

func (g *guestTracker) setBusy(busy bool) error {
	if !g.contained || g.session.passing {
		return nil
	}
	return g.session.cgroups.setBusy(busy)
}

func (g *guestTracker) setQuota(cpus float64) error {
	if !g.contained {
		return nil
	}
	return g.session.cgroups.setQuota(cpus)
}

func (g *guestTracker) memoryKills(run string) int64 {
	kills := g.kills.Load()
	if kills == 0 || g.session.passing { // whose processes are all its one run's
		return kills
	}
	reply, _ := g.tend(context.Background(), wire.Measure, run) // the run's other calls see a dead guest
	return cmp.Or(reply.Usage, new(wire.Usage)).MemoryKills
}

func (g *guestTracker) shortages() (s shortages) {
	if g.contained {
		s = g.session.cgroups.shortages()
		s.forks, _ = readCounter(g.session.cgroups.dir("pids")+"/pids.events", "max")
	}
	s.overLimit = g.kills.Load()
	return s
}

func (g *guestTracker) memory() (int64, error) {
	if g.contained {
		return g.session.cgroups.memory()
	}
	usage, err := g.measure("")
	return usage.Memory, err
}
