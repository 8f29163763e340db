//go:build linux

package guest

import (
	"errors"
	"io"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// endedRuns is how many runs are remembered after their end, for repeated calls.
const endedRuns = 256

var errCellKilled = errors.New("the cell was killed from outside")

// session is a cell that is kept, and in which several runs go on at once.
type session struct {
	*guest
	init int
	// programs are the files that Stage wrote for jobs' code. They are the cell thread's.
	programs map[string]fileVersion
	relays   outputRelays

	mu    sync.Mutex
	runs  map[string]*sharedRun
	byPID map[int]*sharedRun
	ended []string
}

// keep runs on the cell thread.
func (g *guest) keep() error {
	if g.session.Load() != nil {
		return nil
	}
	if g.cell == nil || g.cell.job == nil || g.cell.spent {
		return errors.New("no job is staged")
	}
	g.cell.spent = true
	g.builder.interpreter.stop()
	g.swapFresh(0)
	g.startSession()
	return nil
}

func (g *guest) startSession() {
	s := &session{guest: g, init: g.cell.init, programs: map[string]fileVersion{}, runs: map[string]*sharedRun{}, byPID: map[int]*sharedRun{}}
	g.session.Store(s)
	go s.reap()
}

// killed reports whether the cell's init has begun to exit.
func (s *session) killed() bool {
	if plain != nil {
		return plain.ended()
	}
	return s.builder.dying(s.init)
}

func (g *guest) serveSession(call *wire.SessionCall, fds []int) (reply wire.Reply, err error) {
	if g.session.Load() == nil {
		if err := g.onCellThread(g.keep); err != nil {
			return reply, err
		}
	}
	s := g.session.Load()
	if plain != nil && plain.mode == wire.ModeGVisor && (call.Hand || call.Start != nil && call.Start.Terminal == nil) {
		var opened []int
		if fds, opened, err = s.relays.insert(fds, call.Merged); err != nil {
			return reply, err
		}
		defer wire.CloseAll(opened...)
	}
	switch {
	case call.Flush:
		s.relays.flush()
	case call.Start != nil:
		err = g.onCellThread(func() error { return s.start(call.Run, call.Start, fds) })
	case call.Tend != "" && plain != nil:
		return s.tend(call.Tend, call.Run)
	case call.Show != nil && plain != nil:
		err = showPlainLimits(call.Show)
	case call.Run != "":
		return s.control(call, fds)
	case call.Drain:
		for _, fd := range fds {
			if pipe, err := adopt(fd); err == nil {
				go discard(pipe)
			}
		}
	case call.Remove != "":
		err = g.onCellThread(func() error { s.remove(call.Remove); return nil })
	case s.killed():
		err = errCellKilled
	}
	return reply, err
}

// adopt returns a copy of a descriptor that a goroutine can wait on without a thread.
func adopt(fd int) (*os.File, error) {
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(own, true) // fails only for a bad descriptor
	return os.NewFile(uintptr(own), "stream"), nil
}

func discard(pipe *os.File) {
	defer pipe.Close()
	_, _ = io.Copy(io.Discard, pipe)
}

type fileVersion struct {
	size    int64
	changed unix.Timespec
}

func versionOf(name string) fileVersion {
	var stat unix.Stat_t
	_ = unix.Lstat(name, &stat) // a file that is missing has no version
	return fileVersion{stat.Size, stat.Ctim}
}

// stage runs on the cell thread, and returns the program's path.
func (s *session) stage(spec *wire.Stage, content io.Reader) (string, error) {
	job, program, err := stage(spec, cellAccounts(), content)
	if s.cell.job == nil { // a plain guest's first job names the user of its file calls
		s.cell.job = job
	}
	if program != "" {
		s.programs[program] = versionOf(program)
	}
	return program, err
}

// remove leaves alone a program that the user has replaced or edited.
func (s *session) remove(program string) {
	staged, known := s.programs[program]
	delete(s.programs, program)
	if !known || staged != versionOf(program) {
		return
	}
	if dir, err := openInRoot(path.Dir(program), unix.O_DIRECTORY); err == nil {
		_ = unix.Unlinkat(dir, path.Base(program), 0)
		wire.CloseAll(dir)
	}
}

// reap collects every child until the cell's init has gone. See cell.await for
// the children that it can meet.
func (s *session) reap() {
	if plain != nil && plain.contained() {
		plain.forker.spawner.report(s.noteEnd)
		return
	}
	for {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, unix.WALL, &usage)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.ECHILD) && plain.awaitChild():
		case err != nil:
			return
		case status.Stopped(): // only the thread that forked it is its tracer
			go s.post(func() { release(pid, status.StopSignal()) })
		default:
			s.noteEnd(pid, status, &usage)
		}
	}
}

func (s *session) noteEnd(pid int, status unix.WaitStatus, usage *unix.Rusage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.byPID[pid]; r != nil {
		delete(s.byPID, pid)
		s.finish(r, r.exitOf(status, usage))
	}
}
