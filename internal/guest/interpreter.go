//go:build linux

package guest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

var errNoInterpreter = errors.New("the warm interpreter is gone")

// interpreter is the guest's side of python/warm_server.py. It is the cell thread's.
type interpreter struct {
	// control is 0 while there is none.
	control int
}

// stop makes it exit. The next wait for a cell's process reaps it.
func (i *interpreter) stop() {
	if i.control != 0 {
		wire.CloseAll(i.control)
		i.control = 0
	}
}

// fork is stagedJob.start for a job that is a fork of the interpreter. After
// errNoInterpreter nothing of the job has run, and its gate is untouched.
func (i *interpreter) fork(spec *wire.Run, sandboxRoot int, fds []int, gate int) (started time.Time, err error) {
	if i.control == 0 {
		return started, errNoInterpreter
	}
	var opened []int
	defer func() { wire.CloseAll(opened...) }()
	open := func(dir int, name string, mode int) int {
		fd, failure := unix.Openat(dir, name, mode|unix.O_CLOEXEC, 0)
		if err = errors.Join(err, failure); failure == nil {
			opened = append(opened, fd)
		}
		return fd
	}
	// This thread has no name in the cell's /proc.
	var namespaces []int
	for _, name := range []string{"pid_for_children", "mnt", "ipc", "net"} {
		namespaces = append(namespaces, open(sandboxRoot, "proc/thread-self/ns/"+name, unix.O_RDONLY))
	}
	cgroups := fds[stdioCount:]
	if spec.Unified {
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
	if _, set := lookupEnv(spec.Env, unbufferedVariable); set {
		request = "unbuffered"
	}
	rights := unix.UnixRights(slices.Concat(namespaces, []int{report[1], gate}, fds[:stdioCount], cgroups)...)
	err = unix.Sendmsg(i.control, []byte(request), rights, nil, unix.MSG_NOSIGNAL)
	if wire.CloseAll(report[1]); err != nil {
		i.stop()
		return started, errNoInterpreter
	}
	if failure := readOnce(report[0]); failure != "" {
		_, _ = i.await(new(unix.Rusage))
		err = fmt.Errorf("make a fork: %s", failure)
	}
	return time.Now(), err
}

// await returns how the fork ended.
func (i *interpreter) await(usage *unix.Rusage) (status unix.WaitStatus, err error) {
	if _, err := fmt.Sscan(readOnce(i.control), &status, &usage.Maxrss); err != nil {
		i.stop()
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
