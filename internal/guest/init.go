//go:build linux

package guest

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// sigaction is the kernel's struct of that name.
type sigaction struct{ handler, _, _, _ uintptr }

const ignoreSignal = 1

// initScript is PID 1 of every cell. It mounts /proc, which only a member of
// the PID namespace can do, gives up all that it holds, and sleeps. Ignoring
// SIGCHLD makes the kernel reap orphans for it, and every other signal stays
// blocked, so nothing that a job sends has any effect.
var initScript = func() *script {
	s := new(script)
	s.add("mount /proc", unix.SYS_MOUNT, s.text("proc"), s.text(newRoot+"/proc"), s.text("proc"), inert)
	s.add("ignore SIGCHLD", unix.SYS_RT_SIGACTION, uintptr(unix.SIGCHLD), ref(s, &sigaction{handler: ignoreSignal}), 0, sigsetBytes)
	s.add("drop capabilities", unix.SYS_CAPSET,
		ref(s, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}),
		ref(s, &[2]unix.CapUserData{1: {Permitted: 1 << (unix.CAP_WAKE_ALARM - 32)}}))
	s.add("close descriptors", unix.SYS_CLOSE_RANGE, 0, lastFD)
	s.add("sleep", unix.SYS_PPOLL)
	return s
}()

func startInit() (int, error) {
	pid, err := initScript.start(noCgroup)
	if err != nil {
		return 0, fmt.Errorf("start the cell's init: %w", err)
	}
	return pid, nil
}

// alive reports whether a child has not ended. It reaps nothing.
func alive(pid int) bool {
	var info unix.Siginfo
	return pid != 0 && unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil && info.Signo == 0
}

// dying reports whether a cell's init has begun to exit. It can be waited for
// only after the processes that it takes with it, which must not get the blame.
func (b *builder) dying(init int) bool {
	const flagsField, exiting = 6, 0x4
	fd, err := unix.Openat(b.root, "proc/"+strconv.Itoa(init)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer wire.CloseAll(fd)
	var buf [512]byte
	n, _ := unix.Read(fd, buf[:])
	_, rest, _ := strings.Cut(string(buf[:max(n, 0)]), ") ")
	fields := strings.Fields(rest)
	if len(fields) <= flagsField {
		return true
	}
	flags, _ := strconv.ParseUint(fields[flagsField], 10, 64)
	return flags&exiting != 0
}
