//go:build linux

package wire

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// What the guest may do and a job may not. The worker grants these to the
// sandbox, and the guest takes the same ones away from each job.
var (
	// GuestCapabilities hold only inside the sandbox's user namespace.
	// CAP_WAKE_ALARM allows nothing there: a cell's init keeps it alone, because
	// no process may inspect one that has a capability which it lacks.
	GuestCapabilities = map[string]uintptr{
		"CAP_SYS_ADMIN":  unix.CAP_SYS_ADMIN,
		"CAP_NET_ADMIN":  unix.CAP_NET_ADMIN,
		"CAP_WAKE_ALARM": unix.CAP_WAKE_ALARM,
	}

	// GuestSyscalls are allowed on top of containerd's default profile, which
	// itself keeps clone from making namespaces.
	GuestSyscalls = map[string]uint32{
		"mount":         unix.SYS_MOUNT,
		"mount_setattr": unix.SYS_MOUNT_SETATTR,
		"move_mount":    unix.SYS_MOVE_MOUNT,
		"open_tree":     unix.SYS_OPEN_TREE,
		"umount2":       unix.SYS_UMOUNT2,
		"pivot_root":    unix.SYS_PIVOT_ROOT,
		"unshare":       unix.SYS_UNSHARE,
		"setns":         unix.SYS_SETNS,
		"clone3":        unix.SYS_CLONE3,
	}
)

// Admits386 says that a sandbox also takes the system calls of 32-bit x86 programs.
const Admits386 = runtime.GOARCH == "amd64"

// IDCount is how many user and group ids, from 0, a job can run as. Docker has the same bound.
const IDCount = 1 << 31
