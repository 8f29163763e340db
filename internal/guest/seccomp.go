//go:build linux

package guest

import (
	"bytes"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// jobFilter is the second seccomp filter, which denies a job the calls that
// only the guest needs. It need not look at the architecture, because the
// sandbox's own filter admits only the native one.
var jobFilter = newJobFilter(hostCollectsCores())

// hostCollectsCores reports whether the kernel hands core dumps to a program or a socket of
// the host, which stores them outside the job's limits. A plain core file stays in the cell.
func hostCollectsCores() bool {
	pattern, _ := os.ReadFile("/proc/sys/kernel/core_pattern") // gVisor has none, and dumps no cores
	return bytes.IndexAny(pattern, "|@") == 0
}

// filter is a part of a seccomp program.
type filter = []unix.SockFilter

// Offsets in the kernel's struct seccomp_data. An argument's low half comes first.
const (
	numberOffset = 0
	argsOffset   = 16
	argBytes     = 8
)

func newJobFilter(pinCoreLimit bool) *unix.SockFprog {
	program := slices.Concat(loadWord(numberOffset), keepOutputBlocking(), deny(wire.GuestSyscalls))
	if pinCoreLimit {
		program = append(program, ignoreCoreLimit(unix.SYS_SETRLIMIT, unix.SYS_PRLIMIT64)...)
	}
	program = append(program, allowCall()...)
	return &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
}

// deny needs the call's number to be loaded.
func deny(calls map[string]uint32) (program filter) {
	for name, number := range calls {
		errno := unix.EPERM
		if name == "clone3" {
			errno = unix.ENOSYS // C libraries then fall back to clone
		}
		program = append(program, ifEqual(number, skipCall(errno))...)
	}
	return program
}

// ignoreCoreLimit lets a change of RLIMIT_CORE succeed without effect. It needs the call's number to be loaded.
func ignoreCoreLimit(setrlimit, prlimit uint32) filter {
	const newLimit = argsOffset + 2*argBytes
	unlessOnlyReading := slices.Concat(loadWord(newLimit), ifEqual(0, loadWord(newLimit+4), ifEqual(0, allowCall())), skipCall(0))
	return slices.Concat(
		ifEqual(setrlimit, loadWord(argsOffset), ifEqual(unix.RLIMIT_CORE, skipCall(0)), allowCall()),
		ifEqual(prlimit, loadWord(argsOffset+argBytes), ifEqual(unix.RLIMIT_CORE, unlessOnlyReading), allowCall()))
}

func loadWord(offset uint32) filter {
	return filter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

// ifEqual runs the parts only if the word that was loaded last has the value.
func ifEqual(value uint32, parts ...filter) filter {
	body := slices.Concat(parts...)
	return append(filter{{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: uint8(len(body))}}, body...)
}

func allowCall() filter { return filter{{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}} }

// skipCall has the call return errno without being made.
func skipCall(errno unix.Errno) filter {
	return filter{{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)}}
}
