//go:build linux

package session

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest"
	"github.com/sandq/sandq/internal/guest/wire"
)

// keptPipes holds the worker's ends of the pipes of background jobs while that worker restarts. Without
// it, such a job would get the end of its input, and SIGPIPE for its output.
type keptPipes struct {
	mu    sync.Mutex
	byRun map[string][]int
}

// replace reports false if it cannot hold the descriptors.
func (k *keptPipes) replace(run string, fds []int) bool {
	var copies []int
	for _, fd := range fds {
		own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			wire.CloseAll(copies...)
			return false
		}
		copies = append(copies, own)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	wire.CloseAll(k.byRun[run]...)
	delete(k.byRun, run)
	if len(copies) > 0 {
		if k.byRun == nil {
			k.byRun = map[string][]int{}
		}
		k.byRun[run] = copies
	}
	return true
}

// send does nothing if it has no such pipe. The worker notices that none has come.
func (k *keptPipes) send(pipe wire.KeptPipe, via []int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if fds := k.byRun[pipe.Run]; pipe.Index >= 0 && pipe.Index < len(fds) {
		_ = guest.SendFD(via, fds[pipe.Index])
	}
}
