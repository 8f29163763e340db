//go:build linux

package container

import (
	"context"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/cgroup"
	"github.com/sandq/sandq/internal/runner/direct"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/guestfiles"
	"github.com/sandq/sandq/internal/runner/guestsession"
)

// backend returns what a session in a container needs. The guest tells its runs apart, and the
// container's one cgroup limits them all.
func (r *Runtime) backend(id string, guest *guestclient.Pool, record guestsession.Record, onlyJob bool) guestsession.Backend {
	group := r.host.JobCgroup(id)
	asker := direct.NewTracker(guest, onlyJob, func() (restore func()) {
		_ = group.SetQuota(cgroup.Unthrottled(record.CPUs))
		return func() { _ = group.SetQuota(record.CPUs) }
	})
	guard := &memoryGuard{ceiling: record.MemoryCeiling, used: group.Memory, killLargest: asker.KillLargest}
	backend := guestsession.Backend{
		Tracker:        &sessionTracker{Tracker: asker, guard: guard},
		Freezer:        asker,
		Resources:      resources{Job: group, guard: guard},
		Remove:         func(ctx context.Context) error { return r.host.Remove(ctx, id) },
		Storage:        guestfiles.Storage{Upper: mountDir(r.host.MountDir(id)).disk(0) + "/upper"},
		RelaysOutput:   r.isGVisor(),
		UnifiedCgroups: r.host.Cgroups().Unified(),
	}
	if onlyJob {
		backend.Tracker = &onlyJobTracker{Tracker: asker, guard: guard, group: group}
	}
	return backend
}

// sessionTracker asks the guest which run each victim of the memory guard belonged to.
type sessionTracker struct {
	*direct.Tracker
	guard *memoryGuard
}

func (t *sessionTracker) MemoryKills(run string) int64 {
	if t.guard.kills.Load() == 0 && !t.guard.killedForWorker.Load() {
		return 0
	}
	usage, _ := t.Measure(run) // the run's other calls see a dead guest
	return usage.MemoryKills
}

// onlyJobTracker is for a container that has one job. It takes that job's usage from the cgroup, which
// no process can evade.
type onlyJobTracker struct {
	*direct.Tracker
	guard *memoryGuard
	group cgroup.Job
	// overhead is the CPU time that the container used before the job, or 0 until the job starts.
	overhead atomic.Int64
}

func (t *onlyJobTracker) Open(string) ([]int, error) {
	used, err := t.group.CPUTime()
	t.overhead.Store(int64(used))
	return nil, err
}

func (t *onlyJobTracker) CPUTime(string) (time.Duration, error) {
	overhead := time.Duration(t.overhead.Load())
	if overhead == 0 {
		return 0, nil
	}
	used, err := t.group.CPUTime()
	return used - overhead, err
}

func (t *onlyJobTracker) MemoryKills(string) int64 { return t.guard.kills.Load() }

// resources implements guestsession.Resources.
type resources struct {
	cgroup.Job
	guard *memoryGuard
}

func (r resources) KillLargest(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second) // other sessions may be growing meanwhile
	defer cancel()
	r.guard.killedForWorker.Store(true)
	found, _ := r.guard.killLargest(ctx)
	return found
}

func (r resources) Monitor() (guestsession.Monitor, error) {
	m := &monitor{
		group: r.Job, guard: r.guard, began: time.Now(),
		kernelKills: r.MemoryKills(), guardKills: r.guard.kills.Load(), refusedForks: r.RefusedForks(),
	}
	var err error
	m.oom, err = r.WatchOOM()
	return m, err
}

// monitor implements guestsession.Monitor.
type monitor struct {
	group cgroup.Job
	guard *memoryGuard
	oom   cgroup.OOMWatch
	began time.Time
	// These are the container's counters at the start of the job.
	kernelKills, guardKills, refusedForks int64
}

func (m *monitor) EnforceMemory() (stop func()) { return m.guard.start() }

func (m *monitor) guardHasKilled() bool { return m.guard.kills.Load() > m.guardKills }

func (m *monitor) MemoryShortage() (killed, atLimit bool) {
	return m.group.MemoryKills() > m.kernelKills, m.guardHasKilled() || m.oom.LimitHit()
}

// BlameCrash blames the job if the container met its limit of memory or processes, since the guest and
// the runtime share those limits.
func (m *monitor) BlameCrash() (runner.Outcome, bool) {
	const signal = int(syscall.SIGKILL)
	outcome := runner.Outcome{Status: api.StatusFailed, ExitCode: 128 + signal, Signal: signal, Wall: time.Since(m.began)}
	killed, atLimit := m.MemoryShortage()
	if killed && atLimit || m.guardHasKilled() {
		outcome.Status = api.StatusOutOfMemory
		outcome.PeakMemory = m.guard.ceiling
		return outcome, true
	}
	return outcome, m.group.RefusedForks() > m.refusedForks
}

func (m *monitor) Close() { m.oom.Close() }
