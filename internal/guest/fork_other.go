//go:build linux && !amd64

package guest

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// forkFlags gives the child a copy of the guest's memory, since it runs Go code.
const forkFlags = 0

// fork returns only in the parent. The child must not grow its stack, allocate
// or be preempted. On a failure it reports the call's index and errno.
//
//go:norace
//go:nosplit
//go:noinline
func fork(args *cloneArgs, calls []call, report uintptr) (uintptr, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE3, uintptr(unsafe.Pointer(args)), unsafe.Sizeof(*args), 0, 0, 0, 0)
	if errno != 0 || pid != 0 {
		return pid, errno
	}
	for i := range calls {
		a := &calls[i].args
		if _, _, errno = syscall.RawSyscall6(calls[i].trap, a[0], a[1], a[2], a[3], a[4], a[5]); errno != 0 {
			failure := [2]byte{byte(i), byte(errno)}
			_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, report, uintptr(unsafe.Pointer(&failure)), uintptr(len(failure)), 0, 0, 0)
			break
		}
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, failedScript, 0, 0, 0, 0, 0)
	}
}
