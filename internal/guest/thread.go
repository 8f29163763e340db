//go:build linux

package guest

import (
	"fmt"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// cellThread is the one thread that enters cells. It runs tasks one at a time.
type cellThread struct {
	tasks chan func()
	// waiting counts the tasks that are on their way, and bell is an eventfd that each rings.
	waiting atomic.Int32
	bell    int
}

func startCellThread() (*cellThread, error) {
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make an eventfd: %w", err)
	}
	t := &cellThread{tasks: make(chan func()), bell: bell}
	go func() {
		runtime.LockOSThread()
		for task := range t.tasks {
			t.waiting.Add(-1)
			task()
		}
	}()
	return t, nil
}

// post returns once the task has begun.
func (t *cellThread) post(task func()) {
	t.waiting.Add(1)
	_, _ = unix.Write(t.bell, []byte{1, 7: 0}) // it fails only if it has been rung already
	t.tasks <- task
}

func (t *cellThread) onCellThread(task func() error) error {
	done := make(chan error, 1)
	t.post(func() { done <- task() })
	return <-done
}

// awaitRequest is for a task. It also returns as soon as another task waits, or
// a process has died, unless that is 0.
func (t *cellThread) awaitRequest(conn *wire.Conn, pid int) (asked, died bool) {
	others := []unix.PollFd{{Fd: int32(t.bell), Events: unix.POLLIN}, {Fd: -1, Events: unix.POLLIN}}
	if pid != 0 {
		if process, err := unix.PidfdOpen(pid, 0); err == nil {
			defer wire.CloseAll(process)
			others[1].Fd = int32(process)
		}
	}
	for t.waiting.Load() == 0 {
		if asked = conn.Await(others); asked || others[1].Revents != 0 {
			return asked, !asked
		}
		_, _ = unix.Read(t.bell, make([]byte, 8))
	}
	return false, false
}
