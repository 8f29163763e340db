//go:build linux

package guest

import "golang.org/x/sys/unix"

// stackLimit returns the guest's own stack limit with another soft value. The
// hard value stays, so that a program may raise its stack as on any machine.
func stackLimit(bytes uint64) *unix.Rlimit {
	limit := new(unix.Rlimit)
	_ = unix.Getrlimit(unix.RLIMIT_STACK, limit) // fails only for a bad address
	limit.Cur = min(bytes, limit.Max)
	return limit
}

// limitStack must come before the exec, which lays out memory to suit the limit.
func (s *script) limitStack(bytes uint64) {
	s.add("limit the stack", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_STACK, ref(s, stackLimit(bytes)))
}
