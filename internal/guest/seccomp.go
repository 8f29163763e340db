//go:build linux

package guest

import (
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// jobFilter is the second seccomp filter, which denies a job the calls that
// only the guest needs. It need not look at the architecture, because the
// sandbox's own filter admits only the native one.
var jobFilter = denyFilter(wire.GuestSyscalls)

func denyFilter(denied map[string]uint32) *unix.SockFprog {
	const syscallNumberOffset = 0
	program := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: syscallNumberOffset}}
	for _, number := range denied {
		errno := unix.EPERM
		if number == unix.SYS_CLONE3 {
			errno = unix.ENOSYS // C libraries then fall back to clone
		}
		program = append(program,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)})
	}
	program = append(program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	return &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
}
