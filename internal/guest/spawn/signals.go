//go:build linux

package spawn

import (
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	lastSignal   = 64
	sigsetBytes  = 8
	ignoreSignal = 1
)

// sigaction is the kernel's struct of that name. Its zero value is the default action.
type sigaction struct{ handler, _, _, _ uintptr }

// resetSignals undoes Go's handlers, and whatever the guest was started with.
func (s *Script) resetSignals() {
	defaultAction := Copy(s, sigaction{})
	for signal := unix.Signal(1); signal <= lastSignal; signal++ {
		if signal != unix.SIGKILL && signal != unix.SIGSTOP {
			s.Add("restore a signal", unix.SYS_RT_SIGACTION, uintptr(signal), defaultAction, 0, sigsetBytes)
		}
	}
}

// StopIgnoringSignals gives each signal that this process ignores its default action. The children of
// Clone3 would otherwise ignore it too. Go's runtime does not notice the change, so an exec must follow.
func StopIgnoringSignals() {
	for signal := uintptr(1); signal <= lastSignal; signal++ {
		var present, defaultAction sigaction
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, 0, uintptr(unsafe.Pointer(&present)), sigsetBytes, 0, 0)
		if present.handler == ignoreSignal {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&defaultAction)), 0, sigsetBytes, 0, 0)
		}
	}
}

// withSignalsBlocked calls clone with every signal blocked on this thread, and so in the child.
func withSignalsBlocked(clone func() (uintptr, syscall.Errno)) (int, error) {
	var all, before unix.Sigset_t
	all.Val[0] = ^all.Val[0]
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before) // fails only for a bad address
	pid, errno := clone()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	return forkResult(pid, errno)
}

func forkResult(pid uintptr, errno syscall.Errno) (int, error) {
	if errno != 0 {
		return 0, fmt.Errorf("fork: %w", errno)
	}
	return int(pid), nil
}
