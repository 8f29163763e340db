//go:build linux

package containerhost

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/runner/hostids"
)

// newUserNamespace returns a user namespace for one sandbox.
//
// The kernel charges a namespace's inotify instances and watches, pending signals, message
// queues, processes and locked shared memory to the user who made it. One that runc makes
// would share those quotas with every other sandbox, and with the host's root. So each is
// made by a user of its own.
func (h *Host) newUserNamespace() (*os.File, error) {
	guest, err := os.Open(h.guest)
	if err != nil {
		return nil, err
	}
	defer guest.Close()
	var ids []syscall.SysProcIDMap
	for _, m := range hostids.Mappings {
		ids = append(ids, syscall.SysProcIDMap{ContainerID: int(m.ContainerID), HostID: int(m.HostID), Size: int(m.Size)})
	}
	// Any brief program serves, since a process keeps its user namespace until it is reaped.
	helper := exec.Command("/proc/self/fd/3", "--version")
	helper.Env, helper.ExtraFiles = []string{}, []*os.File{guest}
	helper.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true}
	err = asUser(hostids.NewOwner(), helper.Start)
	if helper.Process != nil {
		defer func() { _ = helper.Wait() }()
	}
	if err != nil {
		return nil, fmt.Errorf("start %s in a new user namespace: %w", h.guest, err)
	}
	return os.Open(fmt.Sprintf("/proc/%d/ns/user", helper.Process.Pid))
}

// asUser calls do on a thread that has another effective user, and root's capabilities.
func asUser(uid uint32, do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // the first thread would lose its parent's death signal, and cannot end
			defer runtime.UnlockOSThread()
			done <- asUser(uid, do)
			return
		}
		header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
		var capabilities [2]unix.CapUserData
		err := cmp.Or(unix.Capget(&header, &capabilities[0]), setThreadUser(uid))
		if err == nil {
			err = unix.Capset(&header, &capabilities[0])
		}
		if err == nil {
			err = do()
		}
		restoreErr := setThreadUser(0)
		if restoreErr == nil { // else the thread ends with this goroutine
			runtime.UnlockOSThread()
		}
		done <- errors.Join(err, restoreErr)
	}()
	return <-done
}

// setThreadUser differs from Seteuid, which changes every thread.
func setThreadUser(uid uint32) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(uid), unchanged); errno != 0 {
		return fmt.Errorf("become user %d: %w", uid, errno)
	}
	return nil
}

// raiseInheritedQuotas raises those of this process's limits that bound all the processes of a
// user namespace which it makes.
func raiseInheritedQuotas() {
	for _, limit := range rlimitsUnder(0) {
		var own unix.Rlimit
		switch limit.resource {
		case unix.RLIMIT_NPROC, unix.RLIMIT_SIGPENDING, unix.RLIMIT_MSGQUEUE, unix.RLIMIT_MEMLOCK:
			if unix.Getrlimit(limit.resource, &own) == nil && own.Cur < limit.hard {
				_ = unix.Setrlimit(limit.resource, &unix.Rlimit{Cur: limit.hard, Max: max(limit.hard, own.Max)}) // a sandbox works with less
			}
		}
	}
}

// sharesPIDs reports whether another process is in this one's PID namespace, and so can open its descriptors by path.
func sharesPIDs(pid int) bool {
	own, _ := os.Readlink("/proc/self/ns/pid")
	other, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", pid))
	return err == nil && own == other
}
