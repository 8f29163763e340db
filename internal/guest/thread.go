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

// awaitRequest is for a task. It returns false as soon as another task waits.
func (t *cellThread) awaitRequest(conn *wire.Conn) bool {
	for t.waiting.Load() == 0 {
		if conn.Await(t.bell) {
			return true
		}
		_, _ = unix.Read(t.bell, make([]byte, 8))
	}
	return false
}
