//go:build linux

package cgroup

import (
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

func TestASettingIsWrittenWhileSignalsArrive(t *testing.T) {
	root, setting := "/sys/fs/cgroup/memory", "memory.limit_in_bytes"
	if _, err := os.Stat(root); err != nil {
		root, setting = "/sys/fs/cgroup", "memory.max"
	}
	dir, err := os.MkdirTemp(root, "sandq-test-")
	if err != nil {
		t.Fatal(err)
	}
	defer os.Remove(dir)

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var signaling sync.WaitGroup
	var done atomic.Bool
	defer signaling.Wait()
	defer done.Store(true)
	thread := unix.Gettid()
	signaling.Go(func() {
		for !done.Load() {
			_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
			runtime.Gosched()
		}
	})
	for range 3000 {
		if err := writeSetting(filepath.Join(dir, setting), 1<<30); err != nil {
			t.Fatal(err)
		}
	}
}
