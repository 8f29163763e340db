//go:build linux

package privileges

import (
	"bytes"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// jobFilter is the second seccomp filter, which denies a job the calls that
// only the guest needs. The sandbox's own filter admits the native calls
// and those of wire.Admits386, and kills a process that makes any other.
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
	archOffset   = 4
	argsOffset   = 16
	argBytes     = 8
)

func newJobFilter(pinCoreLimit bool) filter {
	var program filter
	if wire.Admits386 {
		program = slices.Concat(loadWord(archOffset), ifEqual(unix.AUDIT_ARCH_I386, filter386(pinCoreLimit)))
	}
	program = slices.Concat(program, loadWord(numberOffset), keepOutputBlocking(), deny(wire.GuestSyscalls))
	if pinCoreLimit {
		program = append(program, ignoreCoreLimit(unix.SYS_SETRLIMIT, unix.SYS_PRLIMIT64)...)
	}
	return append(program, allowCall()...)
}

// filter386 denies the same calls to 32-bit x86 programs, for which they have other numbers. It has no
// part like keepOutputBlocking.
func filter386(pinCoreLimit bool) filter {
	const (
		setrlimit, socketcall, prlimit = 75, 102, 340
		socketcallSocket               = 1
		// Calls from this one on have one number on every architecture.
		firstShared = 424
	)
	older := map[string]uint32{"mount": 21, "umount2": 52, "pivot_root": 217, "unshare": 310, "setns": 346}
	calls := maps.Clone(wire.GuestSyscalls)
	for name, number := range calls {
		if number >= firstShared {
			continue
		}
		calls[name] = older[name]
		if calls[name] == 0 {
			return skipCall(unix.ENOSYS) // a call that cannot be denied must not get through
		}
	}
	// socketcall has its arguments in memory, where the sandbox's filter cannot see a family that it denies.
	program := slices.Concat(loadWord(numberOffset), deny(calls),
		ifEqual(socketcall, loadWord(argsOffset), ifEqual(socketcallSocket, skipCall(unix.ENOSYS)), allowCall()))
	if pinCoreLimit {
		program = append(program, ignoreCoreLimit(setrlimit, prlimit)...)
	}
	return append(program, allowCall()...)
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

// keepOutputBlocking is the part of the job's seccomp filter that makes
// ioctl(FIONBIO) on stdout and stderr succeed without effect. It needs the
// call's number to be loaded.
//
// Node.js makes those streams non-blocking if they are pipes, queues what they
// refuse, and drops the queue at process.exit. Blocking pipes lose nothing, like
// a judge's files. Real files would not do, because "echo >/dev/stderr" would
// erase what came before. A program that uses fcntl still gets O_NONBLOCK.
func keepOutputBlocking() filter {
	const fionbio = 0x5421
	onOutput := slices.Concat(loadWord(argsOffset), ifEqual(1, skipCall(0)), ifEqual(2, skipCall(0)))
	return ifEqual(unix.SYS_IOCTL, loadWord(argsOffset+argBytes), ifEqual(fionbio, onOutput), allowCall())
}
