//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/runner"
)

const (
	// createTimeout bounds containerd's part of a start, and readyTimeout the guest's.
	createTimeout = time.Minute
	readyTimeout  = 20 * time.Second
	freshFor      = time.Second
	// maxDisks is how many disks a sandbox keeps.
	maxDisks = 3
)

// Sandbox is a container whose guest makes one cell at a time. Its methods must
// not overlap.
type Sandbox struct {
	runner *Machine
	id     string
	image  *runner.Image
	link   link
	limits limiter
	// guestPID is the host's id of the guest.
	guestPID uint32
	// cell is the number of the present cell.
	cell int
	// disks is in order of last use. The last is the present cell's.
	disks      []*disk
	lastDiskID int
	diskMB     int64
	// base has the files that the present cell started from, if it is a job's later step.
	base *disk
	// workdir and program are those of the last Stage.
	workdir, program string
	staged           *stagedJob
	// likely is the last Stage that can be made in advance, and prestaged says that
	// the present cell has had just that.
	likely    *wire.Stage
	prestaged bool
	warmth    warmth
	// freshAt is when the guest last said that it has a fresh cell, if it still has.
	freshAt time.Time
	// broken is the first sign that the sandbox cannot be trusted with another job.
	broken error
	// plain is set for any runtime but runc.
	plain *plainState
	// sharedID is id, for other goroutines.
	sharedID atomic.Pointer[string]
}

// newSandbox names a sandbox, which Start then creates. Its first cell will have
// a disk of diskMB.
func (r *Machine) newSandbox(image *runner.Image, diskMB int64) *Sandbox {
	s := &Sandbox{runner: r, image: image, diskMB: diskMB}
	s.name()
	return s
}

func (s *Sandbox) name() {
	s.id = api.NewID()[:16]
	s.sharedID.Store(new(s.id))
	s.link = link{path: filepath.Join(s.runner.sandboxDir(s.id), wire.SocketName)}
}

// runtime is empty for runc.
func (s *Sandbox) runtime() string {
	if s.plain == nil {
		return ""
	}
	return s.plain.runtime
}

// ID returns the id of the sandbox's present container. It may overlap the other methods.
func (s *Sandbox) ID() string { return *s.sharedID.Load() }

// Start creates the sandbox and its first cell. Whether or not it succeeds, the
// sandbox needs a Destroy.
func (s *Sandbox) Start(ctx context.Context) error {
	if err := s.runner.Supports(s.runtime()); err != nil {
		return err
	}
	if s.plain != nil {
		return s.Reset(ctx)
	}
	// A call that is cut short can go on inside containerd, and race the Destroy.
	createCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), createTimeout)
	defer cancel()
	if err := s.create(createCtx); err != nil {
		return fmt.Errorf("create a sandbox: %w", err)
	}
	var err error
	if s.limits, err = s.runner.cgroups.newLimiter(s.runner.cgroupName(s.id)); err != nil {
		return fmt.Errorf("make the job's cgroup: %w", err)
	}
	if err := s.awaitGuest(ctx); err != nil {
		return err
	}
	return s.Reset(ctx)
}

// viewImage makes the sandbox's folder, and its snapshot of the image.
func (s *Sandbox) viewImage(ctx context.Context) ([]mount.Mount, error) {
	dir := s.runner.sandboxDir(s.id)
	if err := errors.Join(os.Mkdir(dir, 0o700), os.Chown(dir, hostRoot, hostRoot)); err != nil {
		return nil, err
	}
	// Without the label, the collector could take the view before the container refers to it.
	keep := snapshots.WithLabels(map[string]string{"containerd.io/gc.root": "sandbox"})
	return s.runner.snapshots.View(ctx, s.id, s.image.Snapshot, keep)
}

func (s *Sandbox) create(ctx context.Context) error {
	r, dir := s.runner, s.runner.sandboxDir(s.id)
	if _, err := s.viewImage(ctx); err != nil {
		return err
	}
	spec := sandboxSpec(r.guestPath(), dir, r.cgroupName(s.id))
	spec.Mounts = append(spec.Mounts, r.cgroups.guestMounts(r.cgroupName(s.id))...)
	var err error
	s.guestPID, err = r.startContainer(ctx, s.id, "", spec, nil)
	return err
}

func (s *Sandbox) awaitGuest(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	for {
		_, err := s.link.call(ctx, wire.Request{})
		if err == nil {
			return nil
		}
		if log := s.guestLog(); ctx.Err() != nil || log != "" {
			return fmt.Errorf("the guest never became ready: %w%s", err, log)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// guestLog returns what the guest has written, as the end of an error message.
func (s *Sandbox) guestLog() string {
	if log := hostfs.Tail(filepath.Join(s.runner.sandboxDir(s.id), wire.LogName)); log != "" {
		return fmt.Sprintf("; the guest wrote %q", log)
	}
	return ""
}

// Check reports whether the guest is alive and has a fresh cell.
func (s *Sandbox) Check(ctx context.Context) error {
	if s.broken != nil {
		return s.broken
	}
	if s.plain != nil {
		return s.checkPlain(ctx)
	}
	// A guest that has just answered, and has not hung up, need not be asked again.
	if time.Since(s.freshAt) < freshFor && s.link.conn != nil && s.link.conn.Quiet() {
		return nil
	}
	reply, err := s.link.call(ctx, wire.Request{})
	if err == nil && !reply.Ready {
		return errors.New("the sandbox has no fresh cell")
	}
	return err
}

// Reset destroys the present cell and makes a fresh one. After an error the
// sandbox is good only for Destroy.
func (s *Sandbox) Reset(ctx context.Context) error {
	if s.plain != nil {
		return s.resetPlain(ctx)
	}
	s.base = nil
	if s.renew(ctx) == nil {
		s.freshAt = time.Now()
	}
	return s.broken
}

func (s *Sandbox) renew(ctx context.Context) error {
	s.staged = nil
	var newCgroup bool
	if s.broken == nil {
		newCgroup, s.broken = s.limits.renew()
	}
	if s.broken == nil {
		s.broken = s.newCell(ctx, newCgroup)
	}
	return s.broken
}

// newCell replaces the cell with one whose disk is of s.diskMB.
func (s *Sandbox) newCell(ctx context.Context, newCgroup bool) error {
	s.cell++
	prepare := wire.Prepare{Cell: s.cell, NewCgroup: newCgroup}
	if s.prestaged = s.base == nil && s.likely != nil; s.prestaged {
		prepare.Likely = s.likely
	}
	drop := func(i int) {
		prepare.Drop = append(prepare.Drop, s.disks[i].id)
		s.disks[i].close()
		s.disks = slices.Delete(s.disks, i, i+1)
	}
	for i, d := range slices.Backward(s.disks) {
		switch {
		case d == s.base:
			prepare.Base = d.id
		case d.used && d.worn():
			drop(i)
		default:
			d.used, d.marked = false, false
		}
	}
	var next *disk
	var fds []int
	if i := slices.IndexFunc(s.disks, func(d *disk) bool { return d.sizeMB == s.diskMB && d != s.base }); i >= 0 {
		next = s.disks[i]
		s.disks = slices.Delete(s.disks, i, i+1)
	} else {
		if len(s.disks) == maxDisks {
			drop(slices.IndexFunc(s.disks, func(d *disk) bool { return d != s.base }))
		}
		s.lastDiskID++
		var err error
		if next, err = newDisk(ctx, s.runner.dir, s.lastDiskID, s.diskMB); err != nil {
			return err
		}
		fds = []int{next.mount}
	}
	s.disks = append(s.disks, next)
	prepare.Disk, next.used = next.id, true
	if _, err := s.link.call(ctx, wire.Request{Prepare: &prepare}, fds...); err != nil {
		return fmt.Errorf("make a cell: %w", err)
	}
	if s.base == nil {
		return nil
	}
	root, err := mountStepRoot(s.guestPID, s.base, next)
	if err == nil {
		_, err = s.link.call(ctx, wire.Request{Enter: &wire.Enter{Cell: s.cell}}, root)
		wire.CloseAll(root)
	}
	if err != nil {
		return fmt.Errorf("make the cell of a later step: %w", err)
	}
	return nil
}

// Destroy removes all that exists of the sandbox. It is safe to repeat.
func (s *Sandbox) Destroy(ctx context.Context) error {
	s.letGo()
	return s.runner.remove(ctx, s.id)
}

// letGo closes all that this process holds of the sandbox.
func (s *Sandbox) letGo() {
	s.link.close()
	if s.plain != nil && s.plain.cell != nil {
		s.plain.cell.Detach()
	}
	if s.limits != nil {
		s.limits.close()
	}
	for _, d := range s.disks {
		d.close()
	}
	s.disks = nil
}
