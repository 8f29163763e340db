//go:build linux

package spawn

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// forkSignal tells the spawner to run the script in its mailbox.
const forkSignal = unix.SIGUSR1

// Spawner is the forker whose children are in a new PID namespace, of which the first is the init. It is
// a process of one thread that forks and reaps for the guest, and shares its descriptors. gVisor lets
// only such a process put its children in a new PID namespace.
//
// Its scripts share one piece of memory, so each must be started before the next is begun.
type Spawner struct {
	pid     int
	mailbox *mailbox
	// answers is a pipe with a byte for each fork, and deaths one with a death for each child.
	answers, deaths [2]int
}

// mailbox is memory that the guest shares with the spawner, which was forked long before any script
// was written.
type mailbox struct {
	// calls is a part of callSpace.
	calls  []call
	report uintptr
	// pid and errno are the spawner's answer.
	pid   uintptr
	errno syscall.Errno

	callSpace [128]call
	// data holds more than the API allows of argv and env, with their addresses.
	data [4 << 20 / 8]uint64
}

type death struct {
	pid    uintptr
	status unix.WaitStatus
	usage  unix.Rusage
}

// StartSpawner starts a spawner. If that ever ends, so does this process.
func StartSpawner() (*Spawner, error) {
	shared, err := unix.Mmap(-1, 0, int(unsafe.Sizeof(mailbox{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("map shared memory: %w", err)
	}
	s := &Spawner{mailbox: (*mailbox)(unsafe.Pointer(&shared[0]))}
	if err := errors.Join(unix.Pipe2(s.answers[:], unix.O_CLOEXEC), unix.Pipe2(s.deaths[:], unix.O_CLOEXEC)); err != nil {
		return nil, err
	}
	s.pid, err = withSignalsBlocked(s.forkAndServe)
	if err != nil {
		return nil, err
	}
	go func() {
		var status unix.WaitStatus
		for got := 0; got != s.pid; {
			got, _ = unix.Wait4(s.pid, &status, 0, nil)
		}
		fmt.Fprintf(os.Stderr, "the spawner has ended with the status %#x\n", status)
		os.Exit(1)
	}()
	return s, nil
}

// PID returns the id of the spawner's own process.
func (s *Spawner) PID() int { return s.pid }

// NewScript implements Forker.
func (s *Spawner) NewScript() *Script {
	return &Script{forker: s, portable: true, shared: s.mailbox.data[:]}
}

func (s *Spawner) fork(script *Script, report uintptr) (int, error) {
	box := s.mailbox
	if len(script.heap) > 0 || len(script.calls) > len(box.callSpace) { // it does not fit in the mailbox
		return 0, &CallError{Name: ExecCall, Errno: unix.E2BIG}
	}
	count := copy(box.callSpace[:], script.calls)
	box.calls = box.callSpace[:count]
	box.report = report
	_ = unix.Kill(s.pid, forkSignal) // if it has gone, so will the guest
	for n := 0; n != 1; {
		n, _ = unix.Read(s.answers[0], []byte{0})
	}
	return forkResult(box.pid, box.errno)
}

// ReportDeaths calls ended for each child that the spawner reaps, for as long as the guest lives. Each
// call has a goroutine of its own, since ended may wait for a fork.
func (s *Spawner) ReportDeaths(ended func(pid int, status unix.WaitStatus, usage *unix.Rusage)) {
	deaths := os.NewFile(uintptr(s.deaths[0]), "deaths")
	for {
		d := new(death)
		if _, err := io.ReadFull(deaths, unsafe.Slice((*byte)(unsafe.Pointer(d)), unsafe.Sizeof(*d))); err != nil {
			return
		}
		go ended(int(d.pid), d.status, &d.usage)
	}
}

// forkAndServe returns only in the parent. The child is the spawner. It has no Go runtime, so it must
// not grow its stack, allocate or be preempted.
//
//go:norace
//go:nosplit
//go:noinline
func (s *Spawner) forkAndServe() (uintptr, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, unix.CLONE_FILES|uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno != 0 || pid != 0 {
		return pid, errno
	}
	_, _, unshareErrno := syscall.RawSyscall6(unix.SYS_UNSHARE, unix.CLONE_NEWPID, 0, 0, 0, 0, 0)
	awaited := uint64(1<<(forkSignal-1) | 1<<(unix.SIGCHLD-1))
	box := s.mailbox
	var d death
	for {
		signal, _, _ := syscall.RawSyscall6(unix.SYS_RT_SIGTIMEDWAIT, uintptr(unsafe.Pointer(&awaited)), 0, 0, sigsetBytes, 0, 0)
		if signal == uintptr(forkSignal) {
			box.errno = unshareErrno
			if unshareErrno == 0 {
				box.pid, box.errno = forkAndRun(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, box.calls, box.report)
			}
			_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, uintptr(s.answers[1]), uintptr(unsafe.Pointer(&d)), 1, 0, 0, 0)
		}
		for {
			d.pid, _, errno = syscall.RawSyscall6(unix.SYS_WAIT4, ^uintptr(0), uintptr(unsafe.Pointer(&d.status)), unix.WNOHANG|unix.WALL, uintptr(unsafe.Pointer(&d.usage)), 0, 0)
			if errno != 0 || d.pid == 0 {
				break
			}
			const stopped = 0x7f
			if d.status&0xff != stopped {
				_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, uintptr(s.deaths[1]), uintptr(unsafe.Pointer(&d)), unsafe.Sizeof(d), 0, 0, 0)
				continue
			}
			// This is StopTracing, which the spawner cannot call.
			stopSignal := uintptr(d.status >> 8 & 0xff)
			if stopSignal == uintptr(unix.SIGTRAP) {
				stopSignal = 0
			}
			_, _, _ = syscall.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, d.pid, 0, stopSignal, 0, 0)
		}
	}
}
