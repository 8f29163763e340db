//go:build linux

package cells

import (
	"context"
	"sync"

	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/cgroup"
	"github.com/sandq/sandq/internal/runner/containerhost"
	"github.com/sandq/sandq/internal/runner/disk"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/guestsession"
)

// newSession returns a session whose limits are those of the sandbox's job cgroup, and in which each
// run has a cgroup below that one.
func newSession(host *containerhost.Host, id string, record guestsession.Record, scratch *disk.Disk) *guestsession.Session {
	group := host.JobCgroup(id)
	runs := &tracker{Runs: group.Runs(record.CPUs), victims: map[string]int64{}}
	return guestsession.New(guestsession.Config{
		Dir: host.Dir(), ID: id, Record: record, Disk: scratch, Guest: guestclient.NewPool(host.Dir().Socket(id)),
		Backend: guestsession.Backend{
			Tracker:        runs,
			Freezer:        group,
			Resources:      resources{group, runs},
			Remove:         func(ctx context.Context) error { return host.Remove(ctx, id) },
			UnifiedCgroups: host.Cgroups().Unified(),
		},
	})
}

// tracker adds the worker's own kills for memory to those of the kernel.
type tracker struct {
	cgroup.Runs

	mu      sync.Mutex
	victims map[string]int64
}

func (t *tracker) countVictim(run string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.victims[run]++
}

func (t *tracker) MemoryKills(run string) int64 {
	byKernel := t.Runs.MemoryKills(run)
	t.mu.Lock()
	defer t.mu.Unlock()
	return byKernel + t.victims[run]
}

func (t *tracker) Forget(run string) bool {
	if !t.Runs.Forget(run) {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.victims, run)
	return true
}

// resources implements guestsession.Resources.
type resources struct {
	cgroup.Job
	runs *tracker
}

func (r resources) KillLargest(context.Context) bool {
	run, pid := r.runs.Largest()
	if pid == 0 {
		return false
	}
	r.runs.countVictim(run) // before its job can end of it
	r.runs.KillProcess(pid)
	return true
}

func (r resources) Monitor() (guestsession.Monitor, error) {
	killsBefore := r.MemoryKills()
	oom, err := r.WatchOOM()
	return monitor{group: r.Job, oom: oom, killsBefore: killsBefore}, err
}

// monitor implements guestsession.Monitor.
type monitor struct {
	group       cgroup.Job
	oom         cgroup.OOMWatch
	killsBefore int64
}

// EnforceMemory leaves that to the kernel.
func (m monitor) EnforceMemory() (stop func()) { return func() {} }

func (m monitor) MemoryShortage() (killed, atLimit bool) {
	return m.group.MemoryKills() > m.killsBefore, m.oom.LimitHit()
}

// BlameCrash never blames a job, since the guest is outside the job's limits.
func (m monitor) BlameCrash() (runner.Outcome, bool) { return runner.Outcome{}, false }

func (m monitor) Close() { m.oom.Close() }
