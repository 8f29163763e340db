//go:build linux

package guest

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// maxSwept is how many files in the working folder are removed one by one.
const maxSwept = 16

// pristine is what a cell was like before any job. Mounts cost more than all
// the rest of a brief job, so the next job gets the same root and PID namespace
// if all that a job can change in them is as it was. It is the cell thread's.
type pristine struct {
	cell  *cell
	job   *stagedJob
	disk  int
	stage wire.Stage

	root, workdir, shm, pts folder
	ptmx                    unix.Stat_t
	initLimits              []byte
	// rewind resets the count of process ids, and fails with ESRCH if there is only the init.
	rewind *script
	buf    [4096]byte
}

// note remembers a cell that has just been built for p, with its likely job staged.
func (n *pristine) note(b *builder, c *cell, p *wire.Prepare) {
	n.cell = nil
	if p.Likely == nil || strings.Count(p.Likely.Workdir, "/") != 1 || !n.canRewind(b) {
		return
	}
	n.job, n.disk, n.stage = c.job, p.Disk, *p.Likely
	var errs [5]error
	n.root, errs[0] = n.inspect(b.root, upperOf(c, ""))
	n.workdir, errs[1] = n.inspect(b.root, upperOf(c, n.stage.Workdir))
	n.shm, errs[2] = n.inspect(unix.AT_FDCWD, "/dev/shm")
	n.pts, errs[3] = n.inspect(unix.AT_FDCWD, "/dev/pts")
	errs[4] = unix.Lstat("/dev/pts/ptmx", &n.ptmx)
	n.initLimits = bytes.Clone(n.read("/proc/1/limits"))
	if errors.Join(errs[:]...) == nil && len(n.initLimits) > 0 && n.root.comparable() && n.workdir.comparable() &&
		len(n.root.names) == 1 && len(n.workdir.names) == 0 {
		n.cell = c
	}
}

// upperOf returns where a cell's changes to a folder are, from the sandbox's root.
func upperOf(c *cell, dir string) string { return "." + c.disk + "/upper" + dir }

func (n *pristine) canRewind(b *builder) bool {
	if n.rewind == nil {
		counter, err := unix.Openat(b.root, "proc/sys/kernel/ns_last_pid", unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return false
		}
		s := &script{brief: true}
		s.add("rewind process ids", unix.SYS_PWRITE64, uintptr(counter), s.text("1"), 1, 0)
		s.add(censusCall, unix.SYS_KILL, ^uintptr(0), 0)
		n.rewind = s
	}
	return true
}

const censusCall = "look for processes"

// restore makes a used cell fresh again, as p asks. If it returns false, the cell must be destroyed.
func (n *pristine) restore(b *builder, c *cell, p *wire.Prepare) bool {
	if c == nil || c != n.cell || !c.spent || !alive(c.init) || p.Base != 0 || p.Disk != n.disk || len(p.Drop) > 0 ||
		p.Likely == nil || p.Likely.User != n.stage.User || p.Likely.Workdir != n.stage.Workdir {
		return false
	}
	if c.view != nil {
		c.view.close()
		c.view = nil
	}
	// Once there is no process, nothing can change what has been looked at.
	if !n.alone(c) || !n.filesRestored(b, c) || !n.devicesUntouched() || !n.initUntouched() || !b.network.untouched() ||
		unix.Unshare(unix.CLONE_NEWIPC) != nil || p.NewCgroup && b.cgroups.remount() != nil {
		return false
	}
	c.job, c.spent = n.job, false
	return true
}

// alone asks the kernel in one step, where a listing could miss a process that keeps forking.
func (n *pristine) alone(c *cell) bool {
	pid, err := n.rewind.start(noCgroup)
	if pid == 0 {
		return false
	}
	_, waitErr := c.await(pid, nil)
	failed, ok := errors.AsType[*callError](err)
	return waitErr == nil && ok && failed.name == censusCall && failed.errno == unix.ESRCH
}

// filesRestored looks at the overlay's upper layer, where any change shows, even a removal.
func (n *pristine) filesRestored(b *builder, c *cell) bool {
	root, err := n.inspect(b.root, upperOf(c, ""))
	if err != nil || !root.like(&n.root) {
		return false
	}
	dir := n.stage.Workdir
	workdir, err := n.inspect(b.root, upperOf(c, dir))
	if err == nil && len(workdir.names) > 0 && len(workdir.names) <= maxSwept {
		for _, name := range workdir.names {
			_ = unix.Unlink(dir + "/" + name) // what stays is seen below
		}
		workdir, err = n.inspect(b.root, upperOf(c, dir))
	}
	return err == nil && workdir.like(&n.workdir) && workdir.backdate(dir, &n.workdir) && root.backdate("/", &n.root)
}

func (n *pristine) devicesUntouched() bool {
	shm, shmErr := n.inspect(unix.AT_FDCWD, "/dev/shm")
	pts, ptsErr := n.inspect(unix.AT_FDCWD, "/dev/pts")
	var ptmx unix.Stat_t
	return errors.Join(shmErr, ptsErr, unix.Lstat("/dev/pts/ptmx", &ptmx)) == nil && ptmx == n.ptmx &&
		shm.like(&n.shm) && shm.stat == n.shm.stat && pts.like(&n.pts) && pts.stat == n.pts.stat
}

// initUntouched covers what a job may do to a process that it cannot inspect.
func (n *pristine) initUntouched() bool {
	if !bytes.Equal(n.read("/proc/1/limits"), n.initLimits) {
		return false
	}
	status := n.read("/proc/1/status")
	return !slices.ContainsFunc([]string{"\nState:\tS", "\nSigPnd:\t0000000000000000\n", "\nShdPnd:\t0000000000000000\n"},
		func(line string) bool { return !bytes.Contains(status, []byte(line)) })
}

// read returns the start of a file, which is good until the next use of the buffer.
func (n *pristine) read(name string) []byte {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer wire.CloseAll(fd)
	size, _ := unix.Read(fd, n.buf[:])
	return n.buf[:max(size, 0)]
}
