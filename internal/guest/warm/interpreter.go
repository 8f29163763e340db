//go:build linux

// Package warm keeps a Python interpreter that has done its imports, and starts jobs as forks of it. The
// interpreter's own side is in the folder python.
package warm

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/launch"
	"github.com/sandq/sandq/internal/guest/wire"
)

// ErrGone means that there is no interpreter. Nothing of the job has run, and its gate is untouched.
var ErrGone = errors.New("the warm interpreter is gone")

// Interpreter is the guest's side of python/warm_server.py. Only the cell thread may use it. Its zero
// value has no process.
type Interpreter struct {
	// control is 0 while there is none.
	control int
}

// Stop makes the process exit. The next wait for a cell's process reaps it.
func (i *Interpreter) Stop() {
	if i.control != 0 {
		wire.CloseAll(i.control)
		i.control = 0
	}
}

// Fork is launch.Launcher.Start for a job that is a fork of the interpreter. The fork joins the cgroups,
// and the cell that this thread is in. sandboxRoot is the root folder outside that cell.
func (i *Interpreter) Fork(process launch.Process, cgroups []int, sandboxRoot int) (started time.Time, err error) {
	if i.control == 0 {
		return started, ErrGone
	}
	var opened []int
	defer func() { wire.CloseAll(opened...) }()
	open := func(dir int, name string, mode int) int {
		fd, failure := unix.Openat(dir, name, mode|unix.O_CLOEXEC, 0)
		err = errors.Join(err, failure)
		if failure == nil {
			opened = append(opened, fd)
		}
		return fd
	}
	// This thread has no name in the cell's /proc.
	var namespaces []int
	for _, name := range []string{"pid_for_children", "mnt", "ipc", "net"} {
		namespaces = append(namespaces, open(sandboxRoot, "proc/thread-self/ns/"+name, unix.O_RDONLY))
	}
	if process.Run.Unified {
		cgroups = []int{open(cgroups[0], "cgroup.procs", unix.O_WRONLY)}
	}
	var report [2]int
	if err == nil {
		err = unix.Pipe2(report[:], unix.O_CLOEXEC)
	}
	if err != nil {
		return started, fmt.Errorf("prepare a fork: %w", err)
	}
	opened = append(opened, report[0])
	request := "buffered"
	if _, set := launch.LookupEnv(process.Run.Env, unbufferedVariable); set {
		request = "unbuffered"
	}
	rights := unix.UnixRights(slices.Concat(namespaces, []int{report[1], process.Gate}, process.Stdio, cgroups)...)
	err = unix.Sendmsg(i.control, []byte(request), rights, nil, unix.MSG_NOSIGNAL)
	wire.CloseAll(report[1])
	if err != nil {
		i.Stop()
		return started, ErrGone
	}
	if failure := readOnce(report[0]); failure != "" {
		_, _ = i.Await(new(unix.Rusage))
		err = fmt.Errorf("make a fork: %s", failure)
	}
	return time.Now(), err
}

// Await returns how the fork ended.
func (i *Interpreter) Await(usage *unix.Rusage) (status unix.WaitStatus, err error) {
	if _, err := fmt.Sscan(readOnce(i.control), &status, &usage.Maxrss); err != nil {
		i.Stop()
		return 0, errors.New("the warm interpreter died during its fork's job")
	}
	return status, nil
}

// readOnce returns nothing at the end of a stream, or after an error.
func readOnce(fd int) string {
	var buf [256]byte
	for {
		if n, err := unix.Read(fd, buf[:]); !errors.Is(err, unix.EINTR) {
			return string(buf[:max(n, 0)])
		}
	}
}
