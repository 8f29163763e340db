//go:build linux

package guest

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// cgroupMount is where runtimes look for their limits, to size heaps and thread pools.
const cgroupMount = "/sys/fs/cgroup"

// cgroupFS shows the job's cgroup to each cell, read-only, as Docker shows a container's.
// The worker replaces the cgroup that has the memory limit, so each cell mounts that anew.
type cgroupFS struct {
	// source is that cgroup in the sandbox, and target its place in a cell.
	source, target string
}

// newCgroupFS mounts the cgroups that last, which each cell then gets with /sys.
// It runs in the sandbox's own namespaces, once the worker has made the job's cgroup.
func newCgroupFS() (*cgroupFS, error) {
	if _, err := os.Stat(wire.CgroupDir + "/cgroup.controllers"); err == nil { // version 2
		return &cgroupFS{source: path.Join(wire.CgroupDir, wire.JobCgroup), target: cgroupMount}, nil
	}
	err := mountReadOnlyTmpfs(cgroupMount, func() error {
		for _, controller := range wire.ShownControllers {
			source, target := path.Join(wire.CgroupDir, controller, wire.JobCgroup), path.Join(cgroupMount, controller)
			if controller == "cpuset" { // which limits nothing, so a job stays in the guest's
				source = path.Join(wire.CgroupDir, controller, wire.GuestCgroup)
			}
			err := os.Mkdir(target, 0o755)
			if err == nil && controller != "memory" && len(existing(source)) > 0 {
				err = unix.Mount(source, target, "", unix.MS_BIND, "")
			}
			if err != nil {
				return fmt.Errorf("mount %s: %w", target, err)
			}
		}
		return nil
	})
	return &cgroupFS{source: path.Join(wire.CgroupDir, "memory", wire.JobCgroup), target: cgroupMount + "/memory"}, err
}

// mount is for a cell that is being built.
func (c *cgroupFS) mount() mount { return mount{c.source, c.target, "", unix.MS_BIND, ""} }

// remount shows the job's new cgroup in the cell that this thread is in.
func (c *cgroupFS) remount() error {
	var clone int
	cloned := make(chan error)
	go func() { // on a thread that is in no cell, and so can reach the source
		var err error
		clone, err = unix.OpenTree(unix.AT_FDCWD, c.source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		cloned <- err
	}()
	if err := <-cloned; err != nil {
		return err
	}
	defer wire.CloseAll(clone)
	if err := unix.Unmount(c.target, unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.MoveMount(clone, "", unix.AT_FDCWD, c.target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// showPlainLimits writes the files that runtimes read, in both versions' layouts.
// A plain container's real cgroup also holds its runtime, so it has other limits than the job.
func showPlainLimits(limits *wire.ShownLimits) error {
	files := map[string]any{
		"memory.max": limits.MemoryBytes,
		"cpu.max":    fmt.Sprint(limits.QuotaMicros, limits.PeriodMicros),
		"pids.max":   limits.PIDs,

		"memory/memory.limit_in_bytes": limits.MemoryBytes,
		"cpu/cpu.cfs_quota_us":         limits.QuotaMicros,
		"cpu/cpu.cfs_period_us":        limits.PeriodMicros,
		"pids/pids.max":                limits.PIDs,
	}
	top := cgroupMount
	if len(existing(top)) == 0 { // as under gVisor
		top = path.Dir(top)
	}
	return mountReadOnlyTmpfs(top, func() (err error) {
		for name, value := range files {
			name = path.Join(cgroupMount, name)
			err = errors.Join(err, os.MkdirAll(path.Dir(name), 0o755), os.WriteFile(name, fmt.Appendln(nil, value), 0o444))
		}
		return err
	})
}

func mountReadOnlyTmpfs(dir string, fill func() error) error {
	if err := unix.Mount("tmpfs", dir, "tmpfs", inert, "mode=755,size=64k"); err != nil {
		return fmt.Errorf("mount %s: %w", dir, err)
	}
	if err := fill(); err != nil {
		return err
	}
	err := unix.Mount("", dir, "", inert|unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
	if err != nil && plain != nil && plain.mode == wire.ModeGVisor { // which cannot remount, and has no later job to protect
		return nil
	}
	return err
}
