//go:build linux

package spawn

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// shareMemory lets the child of Clone3 share the guest's memory, because copying it is the greater part
// of what a fork costs.
const shareMemory = unix.CLONE_VM

// forkAndRun makes the system call trap, which forks, and returns only in the parent. The child makes
// the calls, using no stack. If one fails, it writes that call's index and errno to report.
func forkAndRun(trap, arg0, arg1 uintptr, calls []call, report uintptr) (pid uintptr, errno syscall.Errno)
