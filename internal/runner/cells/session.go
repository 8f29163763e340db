//go:build linux

package cells

import (
	"context"

	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/cgroup"
	"github.com/sandq/sandq/internal/runner/containerhost"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/guestsession"
)

// newSession returns a session whose limits are those of the sandbox's job cgroup, and in which each
// run has a cgroup below that one.
func newSession(host *containerhost.Host, id string, record guestsession.Record) *guestsession.Session {
	group := host.JobCgroup(id)
	return guestsession.New(guestsession.Config{
		Dir: host.Dir(), ID: id, Record: record, Guest: guestclient.NewPool(host.Dir().Socket(id)),
		Backend: guestsession.Backend{
			Tracker:        group.Runs(record.CPUs),
			Freezer:        group,
			Resources:      resources{group},
			Remove:         func(ctx context.Context) error { return host.Remove(ctx, id) },
			Snapshots:      true,
			UnifiedCgroups: host.Cgroups().Unified(),
		},
	})
}

// resources implements guestsession.Resources.
type resources struct{ cgroup.Job }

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
