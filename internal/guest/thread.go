//go:build linux

package guest

import (
	"fmt"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// CellThread is the one thread that enters cells and starts processes. Namespaces and the root folder
// belong to a thread, so all work that needs a cell's goes here. It runs tasks one at a time.
type CellThread struct {
	tasks chan func()
	// waiting counts the tasks that are on their way. Each also writes to wakeup, an eventfd.
	waiting atomic.Int32
	wakeup  int
}

// StartCellThread starts the thread, which lasts as long as the process.
func StartCellThread() (*CellThread, error) {
	wakeup, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make an eventfd: %w", err)
	}
	t := &CellThread{tasks: make(chan func()), wakeup: wakeup}
	go func() {
		runtime.LockOSThread()
		for task := range t.tasks {
			t.waiting.Add(-1)
			task()
		}
	}()
	return t, nil
}

// Post returns once the task has begun.
func (t *CellThread) Post(task func()) {
	t.waiting.Add(1)
	_, _ = unix.Write(t.wakeup, []byte{1, 7: 0}) // fails only if a wakeup is pending already
	t.tasks <- task
}

// Do returns once the task has ended.
func (t *CellThread) Do(task func() error) error {
	done := make(chan error, 1)
	t.Post(func() { done <- task() })
	return <-done
}

// AwaitRequest lets a task wait for a connection's next request. It returns without one as soon as
// another task needs the thread, or the process pid has died. A pid of 0 means no process.
func (t *CellThread) AwaitRequest(conn *wire.Conn, pid int) (arrived, died bool) {
	others := []unix.PollFd{{Fd: int32(t.wakeup), Events: unix.POLLIN}, {Fd: -1, Events: unix.POLLIN}}
	if pid != 0 {
		if process, err := unix.PidfdOpen(pid, 0); err == nil {
			defer wire.CloseAll(process)
			others[1].Fd = int32(process)
		}
	}
	for t.waiting.Load() == 0 {
		if conn.Await(others) {
			return true, false
		}
		if others[1].Revents != 0 {
			return false, true
		}
		_, _ = unix.Read(t.wakeup, make([]byte, 8))
	}
	return false, false
}
