//go:build linux

package cell

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/launch"
	"github.com/sandq/sandq/internal/guest/session"
	"github.com/sandq/sandq/internal/guest/warm"
	"github.com/sandq/sandq/internal/guest/wire"
)

type stopCause int

const (
	notStopped stopCause = iota
	byDeadline
	byRequest
)

// run is one start of a job in a cell of its own. Its exit or err is set once done is closed.
type run struct {
	id   string
	done chan struct{}
	exit *wire.Exit
	err  error

	mu sync.Mutex
	// init is the pid of the cell's PID 1, for as long as the job's process runs. Killing it kills the cell.
	init  int
	cause stopCause
}

func newRun(id string) *run { return &run{id: id, done: make(chan struct{})} }

// stop kills the whole cell, now or as soon as the job has started.
func (r *run) stop(cause stopCause) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cause == notStopped {
		r.cause = cause
	}
	if r.init != 0 {
		_ = unix.Kill(r.init, unix.SIGKILL) // fails only if it is gone already
	}
}

// setInit sets the process that stop kills, which may be 0. It returns why stop has been called.
func (r *run) setInit(pid int) stopCause {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.init = pid
	return r.cause
}

// execute runs on the thread that has entered the cell, and returns when the job has no process left.
func (r *run) execute(c *cell, interpreter *warm.Interpreter, spec *wire.Run, fds []int) {
	defer close(r.done)
	const minFDs = launch.StdioCount + 2 // with a cgroup and the gate
	if c == nil || c.job == nil || c.used || len(spec.Argv) == 0 || len(fds) < minFDs {
		r.err = errors.New("no job is staged, or the request is incomplete")
		return
	}
	c.used = true
	r.exit, r.err = r.supervise(c, interpreter, spec, fds)
	unexplainedKill := r.exit != nil && r.exit.Signal == int(unix.SIGKILL) && !r.exit.TimedOut && !r.exit.Killed
	if unexplainedKill && dying(c.sandboxRoot, c.init) {
		r.exit, r.err = nil, session.ErrCellKilled
	}
	// If only the cell's init is left, it is ended later, so that the result does not wait for that.
	if !onlyInitIsLeft() {
		r.err = errors.Join(r.err, c.endProcesses())
	}
}

// supervise starts the job's process, enforces its deadline, and returns how it ended.
func (r *run) supervise(c *cell, interpreter *warm.Interpreter, spec *wire.Run, fds []int) (*wire.Exit, error) {
	defer r.setInit(0)
	killed := &wire.Exit{Signal: int(unix.SIGKILL), Killed: true}
	if r.setInit(c.init) != notStopped {
		return killed, nil
	}
	asked := time.Now()
	first, err := c.startJob(interpreter, spec, fds)
	if err != nil && r.setInit(0) != notStopped {
		return killed, nil
	}
	if cannot, ok := errors.AsType[*launch.CannotRun](err); ok {
		return cannot.Report(fds[2], cmp.Or(first.started, asked)), nil
	}
	if err != nil {
		return nil, err
	}
	deadline := time.AfterFunc(spec.Timeout-time.Since(first.started), func() { r.stop(byDeadline) })
	defer deadline.Stop()
	var usage unix.Rusage
	status, err := first.await(&usage)
	cause := r.setInit(0)
	if err != nil {
		return nil, err
	}
	exit := launch.ExitOf(status, &usage, first.started)
	exit.Warm = first.warm
	if exit.Signal == int(unix.SIGKILL) {
		exit.TimedOut = cause == byDeadline
		exit.Killed = cause == byRequest
	}
	return exit, nil
}

// firstProcess is the process that a job started as.
type firstProcess struct {
	// started is when it passed the start gate.
	started time.Time
	warm    bool
	await   func(*unix.Rusage) (unix.WaitStatus, error)
}

// startJob starts the staged job: as a fork of the warm interpreter, if that is asked for and still there.
func (c *cell) startJob(interpreter *warm.Interpreter, spec *wire.Run, fds []int) (firstProcess, error) {
	last := len(fds) - 1
	process := launch.Process{Run: spec, User: c.job.User, Cwd: c.job.Cwd, Stdio: fds[:launch.StdioCount], Gate: fds[last]}
	cgroups := fds[launch.StdioCount:last]
	if spec.Warm {
		started, err := interpreter.Fork(process, cgroups, c.sandboxRoot)
		if !errors.Is(err, warm.ErrGone) {
			return firstProcess{started: started, warm: true, await: interpreter.Await}, err
		}
	}
	pid, started, err := startProcess(process, cgroups)
	await := func(usage *unix.Rusage) (unix.WaitStatus, error) { return c.await(pid, usage) }
	return firstProcess{started: started, await: await}, err
}
