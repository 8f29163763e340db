//go:build linux

package privileges

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/wire"
)

// UseFileRights gives this thread alone the rights that a user has to files. The kernel takes the
// capabilities over files from any user but root, and leaves the others, such as that to change the root.
func UseFileRights(user accounts.User) error {
	if errno := setThreadGroups(user.Groups); errno != 0 {
		return errno
	}
	return errors.Join(unix.Setfsgid(int(user.GID)), unix.Setfsuid(int(user.UID)))
}

// UseProcessRights gives this thread alone all the rights of a user's processes, and no more. It is for
// a thread that no changed root confines, and works under gVisor, which has no setfsuid.
func UseProcessRights(user accounts.User) error {
	const unchanged = ^uintptr(0)
	groupsErrno := setThreadGroups(user.Groups)
	_, _, gidErrno := unix.RawSyscall(unix.SYS_SETRESGID, unchanged, uintptr(user.GID), unchanged)
	_, _, uidErrno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(user.UID), unchanged)
	if errno := max(groupsErrno, gidErrno, uidErrno); errno != 0 {
		return fmt.Errorf("take the user's rights: %w", errno)
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	for _, capability := range wire.GuestCapabilities {
		sets[capability/32].Effective &^= 1 << (capability % 32)
	}
	return unix.Capset(&header, &sets[0])
}

// setThreadGroups differs from syscall.Setgroups, which changes every thread.
func setThreadGroups(groups []uint32) syscall.Errno {
	_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(&groups[0])), 0)
	return errno
}
