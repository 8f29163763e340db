//go:build linux

package guest

import (
	"fmt"

	"golang.org/x/sys/unix"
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
