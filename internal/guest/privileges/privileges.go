//go:build linux

// Package privileges takes away what the guest may do and a job may not: from each process that the guest
// starts for a job, and from each thread on which it handles files for one.
package privileges

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/spawn"
	"github.com/sandq/sandq/internal/guest/wire"
)

// Drop adds the calls that turn a fork of the guest into an unprivileged process of a user. Exec then
// derives the process's capabilities from the reduced bounding set.
func Drop(s *spawn.Script, user accounts.User) {
	for _, capability := range wire.GuestCapabilities {
		s.Add("drop a capability", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
	}
	uid, gid := uintptr(user.UID), uintptr(user.GID)
	s.Add("set groups", unix.SYS_SETGROUPS, uintptr(len(user.Groups)), spawn.Copy(s, user.Groups...))
	s.Add("set the group", unix.SYS_SETRESGID, gid, gid, gid)
	// Until exec takes them, its capabilities keep the user's processes from inspecting it.
	s.Add("keep capabilities", unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1)
	s.Add("set the user", unix.SYS_SETRESUID, uid, uid, uid)
	s.Add("forbid new privileges", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	program := sockFprog{length: uint16(len(jobFilter)), filter: spawn.Copy(s, jobFilter...)}
	s.Add("filter system calls", unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, spawn.Copy(s, program))
}

// sockFprog is unix.SockFprog with an address in place of its pointer.
type sockFprog struct {
	length uint16
	filter uintptr
}

// JobFilter returns the seccomp program that Drop installs, for the warm interpreter, whose forks must
// drop their own privileges.
func JobFilter() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&jobFilter[0])), len(jobFilter)*unix.SizeofSockFilter)
}
