//go:build linux && !amd64

package spawn

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// shareMemory is not set here. The child runs Go code, so it needs a copy of the guest's memory.
const shareMemory = 0

// forkAndRun makes the system call trap, which forks, and returns only in the parent. The child makes
// the calls. If one fails, it writes that call's index and errno to report. The child has no Go runtime,
// so it must not grow its stack, allocate or be preempted.
//
//go:norace
//go:nosplit
//go:noinline
func forkAndRun(trap, arg0, arg1 uintptr, calls []call, report uintptr) (uintptr, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall6(trap, arg0, arg1, 0, 0, 0, 0)
	if errno != 0 || pid != 0 {
		return pid, errno
	}
	for i := range calls {
		a := &calls[i].args
		if _, _, errno := syscall.RawSyscall6(calls[i].trap, a[0], a[1], a[2], a[3], a[4], a[5]); errno != 0 {
			failure := [2]byte{byte(i), byte(errno)}
			_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, report, uintptr(unsafe.Pointer(&failure)), uintptr(len(failure)), 0, 0, 0)
			break
		}
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, failedScript, 0, 0, 0, 0, 0)
	}
}
