//go:build linux

package guest

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

const (
	cellNamespaces = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC
	// newRoot is where a cell's root is put together.
	newRoot = wire.Home + "/root"
	inert   = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
)

// cell is a throw-away root with its own namespaces.
type cell struct {
	// init is 0 once it has been reaped. Its death ends every process of the cell.
	init int
	// disk is the folder of the disk that takes its writes.
	disk string
	// job is set by stage, and spent by the run.
	job   *stagedJob
	spent bool
	// view is made for the first file call.
	view *view
}

// builder makes and destroys cells. Its methods run on the cell thread.
type builder struct {
	// sandbox is a pidfd of the guest's first thread, and root is that thread's root.
	sandbox, root int
	network       network
	interpreter   interpreter
	// masks guard a new cell's /proc.
	masks []mount
	// cgroups is nil until the first cell.
	cgroups *cgroupFS
}

func newBuilder() (*builder, error) {
	for _, dir := range []string{newRoot, "/dev/shm", "/dev/pts"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	// Each cell borrows this /dev, so no job may leave anything in it.
	if err := unix.Mount("", "/dev", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID, ""); err != nil {
		return nil, fmt.Errorf("make /dev read-only: %w", err)
	}
	sandbox, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return nil, fmt.Errorf("open a pidfd: %w", err)
	}
	root, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &builder{sandbox: sandbox, root: root, masks: findProcGuards().mounts(newRoot)}, nil
}

// procGuards are what this kernel has of the parts of /proc that Docker also guards.
type procGuards struct{ hiddenFiles, hiddenDirs, readOnly []string }

func findProcGuards() procGuards {
	return procGuards{
		hiddenFiles: existing("/proc/kcore", "/proc/keys", "/proc/interrupts", "/proc/latency_stats",
			"/proc/timer_list", "/proc/timer_stats", "/proc/sched_debug", "/proc/sysrq-trigger"),
		hiddenDirs: existing("/proc/acpi", "/proc/asound", "/proc/scsi"),
		// The cell's init may share the guest's memory, and some of its settings with that.
		readOnly: existing("/proc/1", "/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys"),
	}
}

func existing(paths ...string) (found []string) {
	for _, p := range paths {
		if _, err := os.Lstat(p); err == nil {
			found = append(found, p)
		}
	}
	return found
}

// build moves this thread into a new cell whose writes go to disk. Its root is
// the detached mount root, or with noMount an overlay of that disk on the image.
func (b *builder) build(disk string, root int) (_ *cell, err error) {
	if b.cgroups == nil {
		if b.cgroups, err = newCgroupFS(); err != nil {
			return nil, err
		}
	}
	if err := b.network.renew(); err != nil {
		return nil, err
	}
	if err := unix.Unshare(cellNamespaces &^ unix.CLONE_NEWIPC); err != nil {
		return nil, fmt.Errorf("make namespaces: %w", err)
	}
	if err := b.mountRoot(disk, root); err != nil {
		return nil, err
	}
	pid, err := startInit()
	if err != nil {
		return nil, err
	}
	// The init stays out of this one, so that it ends with its job even if the cell is restored.
	if err := unix.Unshare(unix.CLONE_NEWIPC); err != nil {
		return nil, fmt.Errorf("make an IPC namespace: %w", err)
	}
	if err := mountAll(newRoot, b.masks); err != nil {
		return nil, err
	}
	if err := enterRoot(); err != nil {
		return nil, fmt.Errorf("enter the cell's root: %w", err)
	}
	return &cell{init: pid, disk: disk}, nil
}

// destroy ends the cell's processes and takes this thread back to the sandbox.
// The thread is the last user of the namespaces, so the root is unmounted by
// the time that it returns.
func (b *builder) destroy(c *cell) error {
	if err := c.endProcesses(); err != nil {
		return err
	}
	if c.view != nil {
		c.view.close()
	}
	if err := unix.Setns(b.sandbox, cellNamespaces); err != nil {
		return fmt.Errorf("leave the cell: %w", err)
	}
	return nil
}

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(root string, mounts []mount) error {
	for _, m := range mounts {
		if err := unix.Mount(m.source, root+m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on the cell's %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

const noMount = -1

func (b *builder) mountRoot(disk string, root int) (err error) {
	if root == noMount {
		err = unix.Mount("overlay", newRoot, "overlay", unix.MS_NODEV, "lowerdir=/,upperdir="+disk+"/upper,workdir="+disk+"/work,userxattr,volatile")
	} else {
		err = unix.MoveMount(root, "", unix.AT_FDCWD, newRoot, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("mount the cell's root: %w", err)
	}
	return mountAll(newRoot, []mount{
		{"/dev", "/dev", "", unix.MS_MOVE, ""},
		{"/sys", "/sys", "", unix.MS_MOVE, ""},
		b.cgroups.mount(),
		{"shm", "/dev/shm", "tmpfs", inert, "mode=1777"},
		{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,gid=5,max=64"},
	})
}

func (g procGuards) mounts(root string) (mounts []mount) {
	for _, p := range g.hiddenFiles {
		mounts = append(mounts, mount{root + "/dev/null", p, "", unix.MS_BIND, ""})
	}
	for _, p := range g.hiddenDirs {
		mounts = append(mounts, mount{"tmpfs", p, "tmpfs", inert | unix.MS_RDONLY, ""})
	}
	for _, p := range g.readOnly {
		mounts = append(mounts,
			mount{root + p, p, "", unix.MS_BIND, ""},
			mount{"", p, "", inert | unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY, ""})
	}
	return mounts
}

// enterRoot also moves the init, whose root and working folder are the old root.
func enterRoot() error {
	if err := unix.Chdir(newRoot); err != nil {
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
