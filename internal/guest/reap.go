//go:build linux

package guest

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// endProcesses kills all that is left in the cell and waits until it is gone.
func (c *cell) endProcesses() error {
	if c.init == 0 {
		return nil
	}
	if err := unix.Kill(c.init, unix.SIGKILL); err != nil {
		return fmt.Errorf("kill the cell's init: %w", err)
	}
	_, err := c.await(c.init, nil)
	return err
}

// await reaps children until pid has ended. A job can give the guest children
// that it did not start, with CLONE_PARENT, and the init cannot end before
// those are reaped. It can also ask to be traced, and then stops at each signal.
func (c *cell) await(pid int, usage *unix.Rusage) (unix.WaitStatus, error) {
	for {
		var status unix.WaitStatus
		got, err := unix.Wait4(-1, &status, unix.WALL, usage)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return 0, fmt.Errorf("wait for process %d: %w", pid, err)
		case status.Stopped():
			release(got, status.StopSignal())
			continue
		}
		if got == c.init {
			c.init = 0
		}
		if got == pid {
			return status, nil
		}
	}
}

// release stops tracing a process and hands it the signal that stopped it. The
// trap that follows a traced exec is meant for the tracer alone.
func release(pid int, signal unix.Signal) {
	if signal == unix.SIGTRAP {
		signal = 0
	}
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(pid), 0, uintptr(signal), 0, 0) // fails only if it was killed
}

// deserted reports whether the cell has no process but its init. It runs on the cell thread.
func (c *cell) deserted() bool {
	// /proc lists its processes last, from this offset on.
	const firstProcess = 258
	dir, err := unix.Open("/proc", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer wire.CloseAll(dir)
	if _, err := unix.Seek(dir, firstProcess, io.SeekStart); err != nil {
		return false
	}
	var buf [256]byte
	n, _ := unix.Getdents(dir, buf[:])
	_, _, names := unix.ParseDirent(buf[:max(n, 0)], -1, nil)
	return slices.Equal(names, []string{"1"})
}
