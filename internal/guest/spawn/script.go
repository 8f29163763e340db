//go:build linux

// Package spawn is the guest's one way to start a process. Between fork and exec a child has no Go
// runtime, so all that it will do is written down beforehand, as a Script of system calls. A Forker
// decides only how the child comes to be.
//
// The caller must have locked its thread, whose namespaces the child inherits.
package spawn

import (
	"errors"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// ExecCall names the last call that Exec adds.
const ExecCall = "exec"

const (
	lastFD = 1<<32 - 1
	// failedScript is the exit code of a child that runs no program.
	failedScript = 125
	noCgroup     = -1
)

// Script is a list of system calls for a forked child, with the memory that they point to. The child
// starts with every signal blocked.
type Script struct {
	forker Forker
	calls  []call
	names  []string
	// shared is the unused part of a Spawner's memory, and heap keeps all other memory of the script alive.
	shared []uint64
	heap   [][]uint64
	// useReport fills in the calls that depend on the pipe on which the child reports a failure.
	useReport func(report uintptr)

	// portable says that the child may use only the calls that every runtime has, and that it starts
	// with the guest's signal handlers.
	portable bool
	// The rest matters only to Clone3.
	cgroup                     int
	execs, waits, exitsQuickly bool
	cloneArgs                  cloneArgs
}

type call struct {
	trap uintptr
	args [6]uintptr
	// failure is room for the report of a child that has no stack.
	failure [2]byte //nolint:unused // by fork_amd64.s
}

// CallError is the failure of one call of a script. The child has exited.
type CallError struct {
	Name  string
	Errno syscall.Errno
}

func (e *CallError) Error() string { return e.Name + ": " + e.Errno.Error() }

// Add adds a system call. Its name is for a CallError. An argument that is an address must come from
// Text or Copy.
func (s *Script) Add(name string, trap uintptr, args ...uintptr) {
	c := call{trap: trap}
	copy(c.args[:], args)
	s.calls = append(s.calls, c)
	s.names = append(s.names, name)
}

// Copy returns the address, for the child, of a copy of values. They must hold no pointers.
func Copy[T any](s *Script, values ...T) uintptr { return uintptr(unsafe.Pointer(place(s, values...))) }

func place[T any](s *Script, values ...T) *T {
	words := (len(values)*int(unsafe.Sizeof(values[0])) + 7) / 8
	first := (*T)(unsafe.Pointer(&s.allocate(words)[0]))
	copy(unsafe.Slice(first, len(values)), values)
	return first
}

func (s *Script) allocate(words int) []uint64 {
	if words <= len(s.shared) {
		block := s.shared[:words]
		s.shared = s.shared[words:]
		return block
	}
	block := make([]uint64, words)
	s.heap = append(s.heap, block)
	return block
}

// Text returns the address of a C string.
func (s *Script) Text(value string) uintptr { return Copy(s, append([]byte(value), 0)...) }

// texts returns the address of a null-terminated array of C strings.
func (s *Script) texts(values []string) uintptr {
	addresses := make([]uintptr, len(values)+1)
	for i, value := range values {
		addresses[i] = s.Text(value)
	}
	return Copy(s, addresses...)
}

// Start forks a child that runs the script. It returns once the child has run a program, has closed the
// pipe of its report, or has exited. With a *CallError it returns the child's pid too.
//
// The child may share this process's memory, so a script must be kept alive until its last call.
func (s *Script) Start() (pid int, err error) {
	var report [2]int
	if err := unix.Pipe2(report[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	defer wire.CloseAll(report[0])
	if s.useReport != nil {
		s.useReport(uintptr(report[1]))
	}
	pid, err = s.forker.fork(s, uintptr(report[1]))
	wire.CloseAll(report[1])
	if err != nil {
		return 0, err
	}

	var failure [2]byte
	n, err := unix.Read(report[0], failure[:])
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Read(report[0], failure[:])
	}
	runtime.KeepAlive(s)
	if n == len(failure) {
		err = &CallError{Name: s.names[failure[0]], Errno: syscall.Errno(failure[1])}
	}
	return pid, err
}
