//go:build linux

// Package session is the guest's side of a cell that is kept, in which several runs go on at once. It
// answers wire.SessionCall for both kinds of guest.
package session

import (
	"errors"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest"
	"github.com/sandq/sandq/internal/guest/launch"
	"github.com/sandq/sandq/internal/guest/staging"
	"github.com/sandq/sandq/internal/guest/wire"
)

// ErrCellKilled means that a cell has died of something other than its jobs.
var ErrCellKilled = errors.New("the cell was killed from outside")

// Cell is where a session's processes run.
type Cell interface {
	staging.Root
	// Start starts the first process of a run. It is called on the cell thread. extraFDs are those
	// that the request had after the standard streams.
	Start(run string, process launch.Process, spec *wire.Start, extraFDs []int) (pid int, err error)
	// Reap calls ended for each of the guest's children that ends, until the cell can have no more.
	Reap(ended func(pid int, status unix.WaitStatus, usage *unix.Rusage))
	// Dead reports whether the cell can start no more processes.
	Dead() bool
	// KilledFromOutside reports whether the cell is dead, and neither a job nor the guest killed it.
	KilledFromOutside() bool
	// Terminals says how to open a pseudo-terminal in the cell.
	Terminals() Terminals
}

// Session is a kept cell. It is safe for concurrent use.
type Session struct {
	cell   Cell
	thread *guest.CellThread
	runs   *runTable
	kept   keptPipes
	// programs are the files that Stage wrote for jobs' code. Only the cell thread uses it.
	programs map[string]fileVersion
}

// Start makes a session of a cell, and from then on reaps all the guest's children.
func Start(cell Cell, thread *guest.CellThread) *Session {
	s := &Session{cell: cell, thread: thread, runs: newRunTable(), programs: map[string]fileVersion{}}
	go cell.Reap(s.runs.noteEnd)
	return s
}

// Serve answers a call, other than a Dial or one that is only for a direct guest.
func (s *Session) Serve(call *wire.SessionCall, fds []int) (reply wire.Reply, err error) {
	switch {
	case call.Start != nil:
		err = s.thread.Do(func() error { return s.runs.start(s.cell, call.Run, call.Start, fds) })
	case call.Run != "":
		return s.control(call, fds)
	case call.Keep != "":
		reply.Done = s.kept.replace(call.Keep, fds)
	case call.Return != nil:
		s.kept.send(*call.Return, fds)
	case call.Drain:
		discard(fds)
	case call.Remove != "":
		err = s.thread.Do(func() error {
			s.removeProgram(call.Remove)
			return nil
		})
	case s.cell.Dead():
		err = ErrCellKilled
	}
	return reply, err
}

// control answers a call about one run. The reply has Done unless the run has ended or is not known.
func (s *Session) control(call *wire.SessionCall, fds []int) (wire.Reply, error) {
	run, done := s.runs.control(call, fds)
	if run == nil || !call.Wait {
		return wire.Reply{Done: done}, nil
	}
	<-run.done
	if run.exit != nil && run.exit.Signal == int(unix.SIGKILL) && s.cell.KilledFromOutside() {
		return wire.Reply{}, ErrCellKilled
	}
	return wire.Reply{Done: done, Exit: run.exit}, nil
}

// WithRuns calls use with the runs by their ids. Meanwhile no run starts or is seen to end.
func (s *Session) WithRuns(use func(runs map[string]*Run)) {
	s.runs.mu.Lock()
	defer s.runs.mu.Unlock()
	use(s.runs.byID)
}

// Stage is staging.Stage for the session's cell. It must be called on the cell thread.
func (s *Session) Stage(spec *wire.Stage, content io.Reader) (job *staging.Job, program string, err error) {
	job, program, err = staging.Stage(s.cell, s.cell.Accounts(), spec, content)
	if program != "" {
		s.programs[program] = versionOf(program)
	}
	return job, program, err
}

// removeProgram leaves alone a program that the user has replaced or edited.
func (s *Session) removeProgram(program string) {
	staged, known := s.programs[program]
	delete(s.programs, program)
	if !known || staged != versionOf(program) {
		return
	}
	if dir, err := s.cell.Open(path.Dir(program), unix.O_DIRECTORY); err == nil {
		_ = unix.Unlinkat(dir, path.Base(program), 0)
		wire.CloseAll(dir)
	}
}

type fileVersion struct {
	size    int64
	changed unix.Timespec
}

func versionOf(name string) fileVersion {
	var stat unix.Stat_t
	_ = unix.Lstat(name, &stat) // a file that is missing has no version
	return fileVersion{size: stat.Size, changed: stat.Ctim}
}

// discard reads each pipe, and drops what it reads, until the pipe's writers are gone.
func discard(fds []int) {
	for _, fd := range fds {
		pipe, err := dupAsFile(fd)
		if err != nil {
			continue
		}
		go func() {
			defer pipe.Close()
			_, _ = io.Copy(io.Discard, pipe)
		}()
	}
}

// dupAsFile returns a copy of a descriptor that a goroutine can wait on without a thread.
func dupAsFile(fd int) (*os.File, error) {
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(own, true) // fails only for a bad descriptor
	return os.NewFile(uintptr(own), "stream"), nil
}
