//go:build linux

package cell

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/mounts"
	"github.com/sandq/sandq/internal/guest/spawn"
)

const (
	cellNamespaces = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC
	// noMount stands for the usual root of a cell, in place of a mount.
	noMount = -1
)

// builder makes and destroys cells. Its methods run on the cell thread.
type builder struct {
	// firstThread is a pidfd of the guest's first thread, which stays in the sandbox's own namespaces.
	// sandboxRoot is that thread's root.
	firstThread, sandboxRoot int
	network                  network
	procGuards               []mounts.Mount
	// cgroups is nil until the first cell.
	cgroups *cgroupFS
	// initScript is PID 1 of every cell. Each init uses its memory for as long as it lives.
	initScript *spawn.Script
}

func newBuilder() (*builder, error) {
	for _, dir := range []string{mounts.NewRoot, "/dev/shm", "/dev/pts"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	// Each cell borrows this /dev, so no job may leave anything in it.
	if err := unix.Mount("", "/dev", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID, ""); err != nil {
		return nil, fmt.Errorf("make /dev read-only: %w", err)
	}
	firstThread, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return nil, fmt.Errorf("open a pidfd: %w", err)
	}
	sandboxRoot, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &builder{firstThread: firstThread, sandboxRoot: sandboxRoot, procGuards: mounts.ProcGuards(mounts.NewRoot), initScript: newInitScript()}, nil
}

// newInitScript has an init mount /proc, which only a member of the PID namespace can do, and give up
// all that it holds. For the one capability that it keeps, see wire.GuestCapabilities.
func newInitScript() *spawn.Script {
	s := spawn.Clone3{}.NewScript()
	s.Add("mount /proc", unix.SYS_MOUNT, s.Text("proc"), s.Text(mounts.NewRoot+"/proc"), s.Text("proc"), mounts.Inert)
	s.Add("drop capabilities", unix.SYS_CAPSET,
		spawn.Copy(s, unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}),
		spawn.Copy(s, [2]unix.CapUserData{1: {Permitted: 1 << (unix.CAP_WAKE_ALARM - 32)}}))
	s.BecomeInit()
	return s
}

// build moves this thread into a new cell whose writes go to the folder disk. The cell's root is the
// detached mount rootMount, or with noMount an overlay of that disk on the image.
func (b *builder) build(disk string, rootMount int) (_ *cell, err error) {
	if b.cgroups == nil {
		b.cgroups, err = newCgroupFS()
		if err != nil {
			return nil, err
		}
	}
	if err := b.network.renew(); err != nil {
		return nil, err
	}
	if err := unix.Unshare(cellNamespaces &^ unix.CLONE_NEWIPC); err != nil {
		return nil, fmt.Errorf("make namespaces: %w", err)
	}
	if err := b.mountRoot(disk, rootMount); err != nil {
		return nil, err
	}
	init, err := b.initScript.Start()
	if err != nil {
		return nil, fmt.Errorf("start the cell's init: %w", err)
	}
	// The init stays out of this one, so that it ends with its job even if the cell is restored.
	if err := unix.Unshare(unix.CLONE_NEWIPC); err != nil {
		return nil, fmt.Errorf("make an IPC namespace: %w", err)
	}
	if err := mounts.All(mounts.NewRoot, b.procGuards); err != nil {
		return nil, err
	}
	if err := enterRoot(); err != nil {
		return nil, fmt.Errorf("enter the cell's root: %w", err)
	}
	return &cell{init: init, disk: disk, sandboxRoot: b.sandboxRoot}, nil
}

// destroy ends the cell's processes and takes this thread back to the sandbox. The thread is the last
// user of the namespaces, so the root is unmounted by the time that it returns.
func (b *builder) destroy(c *cell) error {
	if err := c.endProcesses(); err != nil {
		return err
	}
	c.closeView()
	if err := unix.Setns(b.firstThread, cellNamespaces); err != nil {
		return fmt.Errorf("leave the cell: %w", err)
	}
	return nil
}

func (b *builder) mountRoot(disk string, rootMount int) (err error) {
	if rootMount == noMount {
		err = unix.Mount("overlay", mounts.NewRoot, "overlay", unix.MS_NODEV, "lowerdir=/,upperdir="+disk+"/upper,workdir="+disk+"/work,userxattr,volatile")
	} else {
		err = unix.MoveMount(rootMount, "", unix.AT_FDCWD, mounts.NewRoot, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("mount the cell's root: %w", err)
	}
	return mounts.All(mounts.NewRoot, []mounts.Mount{
		{Source: "/dev", Target: "/dev", Flags: unix.MS_MOVE},
		{Source: "/sys", Target: "/sys", Flags: unix.MS_MOVE},
		{Source: b.cgroups.source, Target: b.cgroups.target, Flags: unix.MS_BIND},
		{Source: "shm", Target: "/dev/shm", Type: "tmpfs", Flags: mounts.Inert, Options: "mode=1777"},
		{Source: "devpts", Target: "/dev/pts", Type: "devpts", Flags: unix.MS_NOSUID | unix.MS_NOEXEC, Options: "newinstance,ptmxmode=0666,mode=0620,gid=5,max=64"},
	})
}

// enterRoot also moves the init, whose root and working folder are the old root.
func enterRoot() error {
	if err := unix.Chdir(mounts.NewRoot); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.Chdir("/")
}
