//go:build linux

package guest

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// forkFlags lets the child share the guest's memory, because copying it is the
// greater part of what a fork costs.
const forkFlags = unix.CLONE_VM

// fork returns only in the parent. The child uses no stack. On a failure it
// reports the call's index and errno.
func fork(args *cloneArgs, calls []call, report uintptr) (pid uintptr, errno syscall.Errno)
