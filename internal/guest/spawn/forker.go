//go:build linux

package spawn

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Forker makes the child that runs a script. It is Clone3, Clone or a Spawner.
type Forker interface {
	// NewScript returns an empty script, whose Start uses this forker.
	NewScript() *Script
	fork(s *Script, report uintptr) (pid int, err error)
}

// Clone3 is the fastest forker, and the only one that can start a child in a cgroup. It needs a real
// Linux kernel.
type Clone3 struct{}

// cloneArgs is the kernel's struct clone_args.
type cloneArgs struct {
	flags, _, _, _, exitSignal, _, _, _, _, _, cgroup uint64
}

// NewScript implements Forker.
func (f Clone3) NewScript() *Script { return &Script{forker: f, cgroup: noCgroup} }

func (Clone3) fork(s *Script, report uintptr) (int, error) {
	args := &s.cloneArgs
	*args = cloneArgs{flags: shareMemory | unix.CLONE_CLEAR_SIGHAND, exitSignal: uint64(unix.SIGCHLD)}
	// A session may be at its memory limit. The kernel picks no child of vfork to kill, which would
	// take the guest with it.
	if s.execs && !s.waits || s.exitsQuickly {
		args.flags |= unix.CLONE_VFORK
	}
	if s.cgroup != noCgroup {
		args.flags |= unix.CLONE_INTO_CGROUP
		args.cgroup = uint64(s.cgroup)
	}
	return withSignalsBlocked(func() (uintptr, syscall.Errno) {
		return forkAndRun(unix.SYS_CLONE3, uintptr(unsafe.Pointer(args)), unsafe.Sizeof(*args), s.calls, report)
	})
}

// Clone is the forker that works under every runtime, and without privileges.
type Clone struct{}

// NewScript implements Forker.
func (f Clone) NewScript() *Script { return &Script{forker: f, portable: true} }

func (Clone) fork(s *Script, report uintptr) (int, error) {
	return withSignalsBlocked(func() (uintptr, syscall.Errno) {
		return forkAndRun(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, s.calls, report)
	})
}
