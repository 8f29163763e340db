//go:build linux

package cell

import (
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/mounts"
	"github.com/sandq/sandq/internal/guest/wire"
)

// cgroupFS shows the job's cgroup to each cell, read-only, as Docker shows a container's.
// The worker replaces the cgroup that has the memory limit, so each cell mounts that anew.
type cgroupFS struct {
	// source is that cgroup in the sandbox, and target its place in a cell.
	source, target string
}

// newCgroupFS mounts the cgroups that are not replaced between jobs. Each cell then gets them with /sys.
// It runs in the sandbox's own namespaces, once the worker has made the job's cgroup.
func newCgroupFS() (*cgroupFS, error) {
	if _, err := os.Stat(wire.CgroupDir + "/cgroup.controllers"); err == nil { // version 2
		return &cgroupFS{source: path.Join(wire.CgroupDir, wire.JobCgroup), target: mounts.CgroupDir}, nil
	}
	if err := mounts.SmallTmpfs(mounts.CgroupDir); err != nil {
		return nil, err
	}
	for _, controller := range wire.ShownControllers {
		source, target := path.Join(wire.CgroupDir, controller, wire.JobCgroup), path.Join(mounts.CgroupDir, controller)
		if controller == "cpuset" { // which limits nothing, so a job stays in the guest's
			source = path.Join(wire.CgroupDir, controller, wire.GuestCgroup)
		}
		err := os.Mkdir(target, 0o755)
		if err == nil && controller != "memory" && mounts.Exists(source) {
			err = unix.Mount(source, target, "", unix.MS_BIND, "")
		}
		if err != nil {
			return nil, fmt.Errorf("mount %s: %w", target, err)
		}
	}
	err := mounts.MakeReadOnly(mounts.CgroupDir)
	return &cgroupFS{source: path.Join(wire.CgroupDir, "memory", wire.JobCgroup), target: mounts.CgroupDir + "/memory"}, err
}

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
