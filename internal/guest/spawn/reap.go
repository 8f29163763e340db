//go:build linux

package spawn

import (
	"errors"

	"golang.org/x/sys/unix"
)

// StopTracing lets go of a child that asked to be traced, and hands it the signal that stopped it. The
// trap that follows a traced exec is meant for the tracer alone. Only the thread that forked the child
// is its tracer.
func StopTracing(pid int, signal unix.Signal) {
	if signal == unix.SIGTRAP {
		signal = 0
	}
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(pid), 0, uintptr(signal), 0, 0) // fails only if it was killed
}

// Reap collects this process's children as they end, and calls ended for each. It returns once there is
// no child, or waiting fails. onForkingThread must run a task on the thread that forked them.
func Reap(ended func(pid int, status unix.WaitStatus, usage *unix.Rusage), onForkingThread func(task func())) error {
	for {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, unix.WALL, &usage)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.ECHILD):
			return nil
		case err != nil:
			return err
		case status.Stopped():
			go onForkingThread(func() { StopTracing(pid, status.StopSignal()) })
		default:
			ended(pid, status, &usage)
		}
	}
}
