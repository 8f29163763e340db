//go:build linux

package container

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/containerd/containerd/v2/core/mount"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/cgroup"
	"github.com/sandq/sandq/internal/runner/containerhost"
	"github.com/sandq/sandq/internal/runner/direct"
	"github.com/sandq/sandq/internal/runner/disk"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/guestsession"
	"github.com/sandq/sandq/internal/runner/statedir"
)

// environment implements direct.Environment. Each Renew replaces the whole container, and so the id.
type environment struct {
	runtime *Runtime
	host    *containerhost.Host
	image   *runner.Image
	id      atomic.Pointer[string]
	// started says that a container has been started under the present id.
	started bool
	// disks has the present container's disk last. In a later step, the first step's comes before it.
	disks []*disk.Disk
}

func (e *environment) ID() string           { return *e.id.Load() }
func (e *environment) Image() *runner.Image { return e.image }

func (e *environment) Renew(ctx context.Context, diskMB int64, laterStep bool) error {
	// A call that is cut short can go on inside containerd, and race the Remove.
	createCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*containerhost.CreateTimeout)
	defer cancel()
	if e.started {
		if err := e.Remove(createCtx); err != nil {
			return err
		}
		e.id.Store(new(statedir.NewID()))
	} else if err := e.runtime.Available(); err != nil {
		return err
	}
	if laterStep {
		e.closeDisksFrom(1)
	} else {
		e.closeDisksFrom(0)
	}
	next, err := e.host.Disks().New(createCtx, diskMB)
	if err != nil {
		return err
	}
	e.disks = append(e.disks, next)
	if err := e.start(createCtx); err != nil {
		return fmt.Errorf("create a sandbox with the runtime %s: %w", e.runtime.name, err)
	}
	e.started = true
	if err := direct.AwaitGuest(ctx, e.host.Dir(), e.ID()); err != nil {
		return fmt.Errorf("%w; the runtime %s must let the guest listen on a Unix socket of the host, see docs/runtimes.md", err, e.runtime.name)
	}
	return nil
}

func (e *environment) closeDisksFrom(first int) {
	first = min(first, len(e.disks))
	for _, d := range e.disks[first:] {
		d.Close()
	}
	e.disks = e.disks[:first]
}

func (e *environment) start(ctx context.Context) error {
	id := e.ID()
	view, err := e.host.ViewImage(ctx, id, e.image)
	if err != nil {
		return err
	}
	parts := mountDir(e.host.MountDir(id))
	root, err := parts.assemble(e.host.Guest(), e.host.Dir().Sandbox(id), view, e.disks)
	if err != nil {
		return fmt.Errorf("mount its parts: %w", err)
	}
	option, err := e.runtime.containerOption(ctx)
	if err != nil {
		return err
	}
	mode := wire.ModeContained
	if e.runtime.isGVisor() {
		mode = wire.ModeGVisor
	}
	return e.host.Start(ctx, containerhost.Container{
		ID: id, Spec: newSpec(parts, e.host.CgroupName(id), mode, id), Runtime: option, OwnKernel: e.runtime.isGVisor(), Root: []mount.Mount{root},
	})
}

func (e *environment) Fits(diskMB int64) bool {
	return len(e.disks) > 0 && e.disks[len(e.disks)-1].SizeMB() == diskMB
}

func (e *environment) Disk() *disk.Disk {
	if len(e.disks) == 0 {
		return nil
	}
	return e.disks[len(e.disks)-1]
}

func (e *environment) Folder() string { return "" }

// Dedicate has nothing to do, since paths are the same in every container.
func (e *environment) Dedicate(context.Context, string) error { return nil }

func (e *environment) Adapt(job *runner.Job) (*runner.Job, error) { return job, nil }

// Limit sets the limits of the container's one cgroup. That also holds the guest and the runtime, so
// it gets more than the job may use. memoryGuard enforces the job's own limit.
func (e *environment) Limit(ctx context.Context, guest *guestclient.Pool, limits api.Limits) (memoryCeiling int64, err error) {
	group := e.host.JobCgroup(e.ID())
	idle, err := group.Memory()
	if err != nil {
		return 0, err
	}
	memoryCeiling = idle + limits.MemoryMB<<20
	outer := limits
	outer.MemoryMB = (memoryCeiling + containerhost.GuestMemoryBytes) >> 20
	outer.PIDs = hostPIDs(limits.PIDs)
	if err := group.SetLimits(outer); err != nil {
		return 0, err
	}
	_, err = guest.Call(ctx, wire.SessionCall{Show: &wire.ShownLimits{
		MemoryBytes: limits.MemoryMB << 20, QuotaMicros: cgroup.QuotaMicros(limits.CPUs), PeriodMicros: cgroup.PeriodMicros, PIDs: limits.PIDs,
	}})
	return memoryCeiling, err
}

func (e *environment) Backend(guest *guestclient.Pool, record guestsession.Record, onlyJob bool) guestsession.Backend {
	return e.runtime.backend(e.ID(), guest, record, onlyJob)
}

func (e *environment) MeterMemory() func() int64 { return e.host.JobCgroup(e.ID()).MeterPeak() }

// EndJob never fails. A container that will not answer has had its verdict, and is replaced like any other.
func (e *environment) EndJob(ctx context.Context, tracker guestsession.Tracker) error {
	_ = tracker.Kill(ctx, direct.AllRuns, false)
	return nil
}

func (e *environment) Release() { e.closeDisksFrom(0) }

func (e *environment) Remove(ctx context.Context) error { return e.host.Remove(ctx, e.ID()) }
