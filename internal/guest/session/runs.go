//go:build linux

package session

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/launch"
	"github.com/sandq/sandq/internal/guest/wire"
)

// maxEndedRuns is how many runs are remembered after their end, for repeated calls.
const maxEndedRuns = 256

// Run is one start of a process in a session. The lock of its runTable guards it.
type Run struct {
	// PID is that of the run's first process, or 0 once that has ended.
	PID int
	// FinalCPU is what the first process had used at its end.
	FinalCPU time.Duration
	// Reported is for a guest that measures its own runs, to keep what it has found so far.
	Reported wire.Usage

	id       string
	started  time.Time
	deadline *time.Timer
	overdue  bool
	terminal *terminal
	// socket leads to a resident process, or is 0.
	socket int

	// Once done is closed, exit may be read without the lock. It is nil if the start failed.
	done chan struct{}
	exit *wire.Exit
}

// runTable has the runs of a session.
type runTable struct {
	mu    sync.Mutex
	byID  map[string]*Run
	byPID map[int]*Run
	// ended has the ids of the runs that have ended, oldest first.
	ended []string
}

func newRunTable() *runTable { return &runTable{byID: map[string]*Run{}, byPID: map[int]*Run{}} }

// start starts a run, unless it has been started before. It runs on the cell thread. It holds the lock,
// so that the process's end cannot be noted before the process is known.
func (t *runTable) start(cell Cell, id string, spec *wire.Start, fds []int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID[id] != nil {
		return nil
	}
	if len(spec.Process.Argv) == 0 || len(fds) < launch.StdioCount {
		return errors.New("the request is incomplete")
	}
	r := &Run{id: id, started: time.Now(), done: make(chan struct{})}
	t.byID[id] = r
	err := r.startProcess(cell, spec, fds)
	if cannot, ok := errors.AsType[*launch.CannotRun](err); ok {
		t.finish(r, cannot.Report(fds[2], r.started))
		return nil
	}
	if err != nil {
		t.finish(r, nil)
		return err
	}
	t.byPID[r.PID] = r
	if timeout := spec.Process.Timeout; timeout > 0 {
		r.deadline = time.AfterFunc(timeout, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			r.overdue = r.signal(unix.SIGKILL, false)
		})
	}
	return nil
}

// startProcess blames the program for whatever the session's earlier jobs can cause.
func (r *Run) startProcess(cell Cell, spec *wire.Start, fds []int) error {
	command := spec.Process.Argv[0]
	user, err := cell.Accounts().Resolve(spec.User)
	if err != nil {
		return launch.NotExecutable(command, err.Error())
	}
	streams := slices.Clone(fds[:launch.StdioCount])
	switch {
	case spec.Resident:
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer wire.CloseAll(pair[1])
		r.socket, streams[0] = pair[0], pair[1]
	case spec.Terminal != nil:
		var peer int
		r.terminal, peer, err = cell.Terminals().open(*spec.Terminal, user, fds[0], fds[1])
		if err != nil {
			return launch.NotExecutable(command, fmt.Sprintf("cannot open a terminal: %v", err))
		}
		defer wire.CloseAll(peer)
		streams = []int{peer, peer, peer}
	}
	process := launch.Process{Run: &spec.Process, User: user, Cwd: spec.Cwd, Stdio: streams, Terminal: spec.Terminal != nil, Gate: launch.NoGate}
	r.PID, err = cell.Start(r.id, process, spec, fds[launch.StdioCount:])
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENOMEM) {
		return launch.NotExecutable(command, "the session is at its limit of processes or memory")
	}
	return err
}

// noteEnd is called for each child of the guest that has ended.
func (t *runTable) noteEnd(pid int, status unix.WaitStatus, usage *unix.Rusage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.byPID[pid]
	if r == nil {
		return
	}
	delete(t.byPID, pid)
	r.FinalCPU = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	exit := launch.ExitOf(status, usage, r.started)
	exit.TimedOut = r.overdue && exit.Signal == int(unix.SIGKILL)
	t.finish(r, exit)
}

// finish is called with the lock.
func (t *runTable) finish(r *Run, exit *wire.Exit) {
	r.PID = 0
	r.exit = exit
	if r.deadline != nil {
		r.deadline.Stop()
	}
	if r.socket != 0 {
		wire.CloseAll(r.socket)
	}
	t.ended = append(t.ended, r.id)
	if len(t.ended) > maxEndedRuns {
		delete(t.byID, t.ended[0])
		t.ended = t.ended[1:]
	}
	if r.terminal == nil {
		close(r.done)
		return
	}
	go func() {
		r.terminal.close()
		close(r.done)
	}()
}

// control does what a call asks of a run, and reports whether that had an effect. It also returns the
// run, or nil if that is not known.
func (t *runTable) control(call *wire.SessionCall, fds []int) (r *Run, done bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r = t.byID[call.Run]
	switch {
	case r == nil || r.PID == 0:
		return r, false
	case call.Signal != 0:
		return r, r.signal(unix.Signal(call.Signal), call.FirstOnly)
	case call.Resize != nil:
		return r, r.terminal != nil && r.terminal.resize(*call.Resize) == nil
	case call.PassFDs:
		return r, r.socket != 0 && unix.Sendmsg(r.socket, []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) == nil
	}
	return r, true
}

// signal is called with the lock, and reports whether the process was there.
func (r *Run) signal(signal unix.Signal, firstOnly bool) bool {
	if r.PID == 0 {
		return false
	}
	if firstOnly {
		return unix.Kill(r.PID, signal) == nil
	}
	return unix.Kill(-r.PID, signal) == nil
}
