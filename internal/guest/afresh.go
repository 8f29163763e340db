//go:build linux

package guest

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// Timer slack, in nanoseconds.
const usualTimerSlack, guestTimerSlack = 50_000, 2_000_000

// startAfresh starts this program again, once, with settings that must be made
// before Go's runtime starts.
func startAfresh() error {
	if len(os.Args) > 1 {
		return nil
	}
	// Without late timers, Go's monitor thread wakes every few microseconds while a cell is made.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, guestTimerSlack, 0, 0, 0)
	// Jobs would inherit any signal that was ignored by whatever started containerd.
	const lastSignal = 64
	for signal := uintptr(1); signal <= lastSignal; signal++ {
		var present, usual sigaction
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, 0, uintptr(unsafe.Pointer(&present)), sigsetBytes, 0, 0)
		if present.handler == ignoreSignal {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&usual)), 0, sigsetBytes, 0, 0)
		}
	}
	return unix.Exec(wire.GuestPath, []string{wire.GuestPath, "serve"}, os.Environ())
}
