//go:build linux

package cell

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest"
	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/launch"
	"github.com/sandq/sandq/internal/guest/session"
	"github.com/sandq/sandq/internal/guest/spawn"
	"github.com/sandq/sandq/internal/guest/staging"
	"github.com/sandq/sandq/internal/guest/wire"
)

// cell is a throw-away root with its own namespaces. Its methods run on the cell thread.
type cell struct {
	// init is 0 once it has been reaped. Its death ends every process of the cell.
	init int
	// disk is the folder of the disk that takes its writes.
	disk        string
	sandboxRoot int
	// job is set once one is staged, and used once it has been run or the cell has been kept.
	job  *staging.Job
	used bool
	// laterStep says that it started with the files of a job's first step.
	laterStep bool
	// view is made for the first file call.
	view *view
}

// root implements staging.Root for the cell that the calling thread is in.
type root struct{}

func (r root) Accounts() accounts.Resolver { return staging.ReadAccounts(r) }

func (root) Open(name string, flags int) (int, error) {
	how := unix.OpenHow{
		Flags:   uint64(flags | unix.O_CLOEXEC | unix.O_NONBLOCK | unix.O_NOCTTY),
		Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_IN_ROOT,
	}
	if flags&unix.O_CREAT != 0 {
		how.Mode = 0o600
	}
	for {
		// EAGAIN means that a mount or rename, anywhere on the host, raced the look-up.
		fd, err := unix.Openat2(unix.AT_FDCWD, name, &how)
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// startProcess starts a job's process in the cell that this thread is in. cgroups are the descriptors
// that wire.Run describes.
func startProcess(process launch.Process, cgroups []int) (pid int, started time.Time, err error) {
	launcher := launch.Launcher{Forker: spawn.Clone3{}, Privileged: true}
	return launcher.Start(process, func(s *spawn.Script) {
		joinCgroup(s, process.Run, cgroups)
		s.UseUsualTimerSlack()
	})
}

// joinCgroup puts the process in the job's cgroup, and hides that cgroup's path from it.
func joinCgroup(s *spawn.Script, spec *wire.Run, fds []int) {
	join := func(tasksFiles []int) {
		for _, tasks := range tasksFiles {
			s.Add("join the cgroup", unix.SYS_WRITE, uintptr(tasks), s.Text("0"), 1)
		}
	}
	var nested []int
	switch {
	case spec.Unified:
		s.IntoCgroup(fds[0])
	case spec.Nested:
		last := len(fds) - 1
		join(fds[:last])
		nested = fds[last:]
	default:
		join(fds)
	}
	s.Add("hide the cgroup's path", unix.SYS_UNSHARE, unix.CLONE_NEWCGROUP)
	join(nested)
}

// keptCell implements session.Cell.
type keptCell struct {
	root
	init, sandboxRoot int
	thread            *guest.CellThread
}

func (c *keptCell) Start(_ string, process launch.Process, _ *wire.Start, cgroups []int) (int, error) {
	if len(cgroups) == 0 {
		return 0, errors.New("the request is incomplete")
	}
	pid, _, err := startProcess(process, cgroups)
	return pid, err
}

// Reap ends when the init has gone. See cell.await for the children that it can meet.
func (c *keptCell) Reap(ended func(pid int, status unix.WaitStatus, usage *unix.Rusage)) {
	_ = spawn.Reap(ended, c.thread.Post)
}

func (c *keptCell) Dead() bool { return dying(c.sandboxRoot, c.init) }

// KilledFromOutside is Dead, since no job can kill the init.
func (c *keptCell) KilledFromOutside() bool { return c.Dead() }

func (c *keptCell) Terminals() session.Terminals {
	return session.Terminals{Multiplexer: "/dev/pts/ptmx"}
}
