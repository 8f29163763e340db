//go:build linux

package cell

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/spawn"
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
			spawn.StopTracing(got, status.StopSignal())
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

// onlyInitIsLeft reports whether the cell that this thread is in has no process but its init.
func onlyInitIsLeft() bool {
	// /proc lists its processes last, from this offset on.
	const firstPIDOffset = 258
	dir, err := unix.Open("/proc", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer wire.CloseAll(dir)
	if _, err := unix.Seek(dir, firstPIDOffset, io.SeekStart); err != nil {
		return false
	}
	var buf [256]byte
	n, _ := unix.Getdents(dir, buf[:])
	_, _, names := unix.ParseDirent(buf[:max(n, 0)], -1, nil)
	return slices.Equal(names, []string{"1"})
}

// alive reports whether a child has not ended. It reaps nothing.
func alive(pid int) bool {
	var info unix.Siginfo
	return pid != 0 && unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil && info.Signo == 0
}

// dying reports whether a cell's init has begun to exit. It can be waited for
// only after the processes that it takes with it, which must not get the blame.
func dying(sandboxRoot, init int) bool {
	const flagsField, exiting = 6, 0x4
	fd, err := unix.Openat(sandboxRoot, "proc/"+strconv.Itoa(init)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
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
