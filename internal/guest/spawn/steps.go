//go:build linux

package spawn

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// AttachStreams makes the descriptors the child's 0, 1, 2 and so on.
func (s *Script) AttachStreams(fds ...int) {
	for target, fd := range fds {
		s.Add("attach a stream", unix.SYS_DUP3, uintptr(fd), uintptr(target))
	}
}

// CloseFrom closes all descriptors from first on, but for the pipe that reports a failure.
// Close-on-exec would come too late: exec first resolves its path, which can lead through /proc/self/fd
// to a folder of the host.
//
// A portable script lacks the call for that, so its author must close each such folder by its number.
func (s *Script) CloseFrom(first uintptr) {
	if s.portable {
		return
	}
	below, above := len(s.calls), len(s.calls)+1
	s.Add("close descriptors", unix.SYS_CLOSE_RANGE, first, 0)
	s.Add("close descriptors", unix.SYS_CLOSE_RANGE, 0, lastFD)
	s.useReport = func(report uintptr) {
		s.calls[below].args[1] = report - 1
		s.calls[above].args[0] = report + 1
	}
}

// LimitStack sets the soft limit of the child's stack. The hard limit stays, so that a program may
// raise its stack as on any machine. It must come before Exec, which lays out memory to suit the limit.
func (s *Script) LimitStack(bytes uint64) {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_STACK, &limit) // fails only for a bad address
	limit.Cur = min(bytes, limit.Max)
	s.Add("limit the stack", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_STACK, Copy(s, limit))
}

// UseUsualTimerSlack undoes the late timers that a guest may have chosen for itself.
func (s *Script) UseUsualTimerSlack() {
	const usualNanos = 50_000
	s.Add("restore timers", unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, usualNanos)
}

// IntoCgroup has Clone3 make the child in the cgroup v2 whose folder is open as dir.
func (s *Script) IntoCgroup(dir int) { s.cgroup = dir }

// ExitsQuickly says that the script runs no program, and ends without waiting for anything.
func (s *Script) ExitsQuickly() { s.exitsQuickly = true }

// AwaitGate has the child wait until it can read the eventfd that it has as fd. After Start, the
// result says how long ago the gate opened, or 0 where the child has memory of its own.
func (s *Script) AwaitGate(fd uintptr) (sinceOpened func() time.Duration) {
	s.waits = true
	opened := place(s, unix.Timespec{})
	s.Add("wait at the gate", unix.SYS_READ, fd, Copy(s, uint64(0)), 8)
	s.Add("close the gate", unix.SYS_CLOSE, fd)
	s.Add("read the clock", unix.SYS_CLOCK_GETTIME, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(opened)))
	return func() time.Duration {
		var now unix.Timespec
		if opened.Nano() == 0 || unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) != nil {
			return 0
		}
		return time.Duration(now.Nano() - opened.Nano())
	}
}

// Exec ends the script by running a program, with no signal blocked or handled.
func (s *Script) Exec(program string, argv, env []string) {
	s.execs = true
	if s.portable {
		s.resetSignals()
	}
	s.Add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, Copy(s, uint64(0)), 0, sigsetBytes)
	s.Add(ExecCall, unix.SYS_EXECVE, s.Text(program), s.texts(argv), s.texts(env))
}

// BecomeInit ends the script of a PID namespace's first process, which then sleeps for good. Ignoring
// SIGCHLD makes the kernel reap orphans for it. Every other signal stays blocked, so nothing that a job
// sends has any effect.
//
// The init closes all its descriptors. In a portable script it closes only those that are named here.
func (s *Script) BecomeInit(closeFDs ...int) {
	s.Add("ignore SIGCHLD", unix.SYS_RT_SIGACTION, uintptr(unix.SIGCHLD), Copy(s, sigaction{handler: ignoreSignal}), 0, sigsetBytes)
	if s.portable {
		for _, fd := range closeFDs {
			s.Add("close a descriptor", unix.SYS_CLOSE, uintptr(fd))
		}
		closeReport := len(s.calls)
		s.Add("close a descriptor", unix.SYS_CLOSE)
		s.useReport = func(report uintptr) { s.calls[closeReport].args[0] = report }
	} else {
		s.Add("close descriptors", unix.SYS_CLOSE_RANGE, 0, lastFD)
	}
	s.Add("sleep", unix.SYS_PPOLL)
}
