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

// sharedRun is one start of a process in a session. The session's lock guards it
// until done is closed.
type sharedRun struct {
	id       string
	pid      int
	started  time.Time
	deadline *time.Timer
	overdue  bool
	terminal *terminal
	// socket leads to a resident process, or is 0.
	socket int
	// For a plain guest's Measure: what the first process had used at its end, and the greatest answer so far.
	cpu, mostCPU time.Duration
	// memoryKills counts its processes that a plain guest has killed for memory.
	memoryKills int64

	done chan struct{}
	exit *wire.Exit
}

// start runs on the cell thread. It holds the lock, so that the process cannot
// be reaped before it is known.
func (s *session) start(id string, spec *wire.Start, fds []int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runs[id] != nil {
		return nil
	}
	if len(spec.Process.Argv) == 0 || len(fds) < stdioCount || len(fds) == stdioCount && plain == nil {
		return errors.New("the request is incomplete")
	}
	r := &sharedRun{id: id, started: time.Now(), done: make(chan struct{})}
	s.runs[id] = r
	err := r.launch(spec, slices.Clone(fds))
	if cannot, ok := errors.AsType[*cannotRun](err); ok {
		s.finish(r, cannot.report(fds[2], r.started))
		return nil
	}
	if err != nil {
		s.finish(r, nil)
		return err
	}
	s.byPID[r.pid] = r
	if timeout := spec.Process.Timeout; timeout > 0 {
		r.deadline = time.AfterFunc(timeout, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			r.overdue = r.signal(unix.SIGKILL, false)
		})
	}
	return nil
}

// launch blames the program for whatever the session's earlier jobs can cause.
func (r *sharedRun) launch(spec *wire.Start, fds []int) (err error) {
	job := stagedJob{cwd: spec.Cwd, terminal: spec.Terminal != nil}
	if job.user, err = cellAccounts().resolve(spec.User); err != nil {
		return &cannotRun{spec.Process.Argv[0], err.Error(), notExecutable}
	}
	switch {
	case spec.Resident:
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer wire.CloseAll(pair[1])
		r.socket, fds[0] = pair[0], pair[1]
	case spec.Terminal != nil:
		var far int
		if r.terminal, far, err = openTerminal(*spec.Terminal, job.user, fds[0], fds[1]); err != nil {
			return &cannotRun{spec.Process.Argv[0], fmt.Sprintf("cannot open a terminal: %v", err), notExecutable}
		}
		defer wire.CloseAll(far)
		fds[0], fds[1], fds[2] = far, far, far
	}
	if plain != nil {
		r.pid, err = plain.start(&job, r.id, spec, fds)
	} else {
		r.pid, _, err = job.start(&spec.Process, fds, noGate)
	}
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENOMEM) {
		return &cannotRun{spec.Process.Argv[0], "the session is at its limit of processes or memory", notExecutable}
	}
	return err
}

func (r *sharedRun) exitOf(status unix.WaitStatus, usage *unix.Rusage) *wire.Exit {
	r.cpu = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	exit := exitOf(status, usage, r.started)
	exit.TimedOut = r.overdue && exit.Signal == int(unix.SIGKILL)
	return exit
}

// finish is called with the lock.
func (s *session) finish(r *sharedRun, exit *wire.Exit) {
	r.pid, r.exit = 0, exit
	if r.deadline != nil {
		r.deadline.Stop()
	}
	if r.socket != 0 {
		wire.CloseAll(r.socket)
	}
	if s.ended = append(s.ended, r.id); len(s.ended) > endedRuns {
		delete(s.runs, s.ended[0])
		s.ended = s.ended[1:]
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

// signal is called with the lock, and reports whether the process was there.
func (r *sharedRun) signal(signal unix.Signal, alone bool) bool {
	if r.pid == 0 {
		return false
	}
	if alone {
		return unix.Kill(r.pid, signal) == nil
	}
	return unix.Kill(-r.pid, signal) == nil
}

// control answers with Done unless the run has ended or is not known.
func (s *session) control(call *wire.SessionCall, fds []int) (reply wire.Reply, err error) {
	s.mu.Lock()
	r := s.runs[call.Run]
	switch {
	case r == nil || r.pid == 0:
	case call.Signal != 0:
		reply.Done = r.signal(unix.Signal(call.Signal), call.Alone)
	case call.Resize != nil:
		reply.Done = r.terminal != nil && r.terminal.resize(*call.Resize) == nil
	case call.Hand:
		reply.Done = r.socket != 0 && unix.Sendmsg(r.socket, []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) == nil
	default:
		reply.Done = true
	}
	s.mu.Unlock()
	if r != nil && call.Wait {
		<-r.done
		// Under gVisor only a job can kill the init, so that is the job's own doing.
		outside := plain == nil || plain.mode != wire.ModeGVisor && !plain.dismissed.Load()
		if reply.Exit = r.exit; r.exit != nil && r.exit.Signal == int(unix.SIGKILL) && outside && s.killed() {
			return wire.Reply{}, errCellKilled
		}
	}
	return reply, nil
}
