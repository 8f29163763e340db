//go:build linux

// Package launch starts the first process of a job, in the same way for every kind of guest, and reports
// a command that cannot run as a shell would.
package launch

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/privileges"
	"github.com/sandq/sandq/internal/guest/spawn"
	"github.com/sandq/sandq/internal/guest/wire"
)

const (
	// StdioCount is how many standard streams a process has.
	StdioCount = 3
	// NoGate is the Gate of a process that starts at once.
	NoGate = -1

	// gateFD is where the child keeps its gate.
	gateFD    = StdioCount
	chdirCall = "enter cwd"
)

// Process describes the first process of a job.
type Process struct {
	Run  *wire.Run
	User accounts.User
	Cwd  string
	// Stdio has StdioCount descriptors. With Terminal, the first becomes the controlling terminal.
	Stdio    []int
	Terminal bool
	// Gate is the start gate: an eventfd for which the process waits just before its exec. It may be NoGate.
	Gate int
}

// Launcher starts processes. It must be used on the cell thread.
type Launcher struct {
	Forker spawn.Forker
	// Privileged says that the guest has privileges, which each process must drop as it becomes its user.
	Privileged bool
}

// Start starts a process. Its first calls are those that join adds, which put it where it is limited and
// counted. Start also returns when the process passed its gate. If the job is to blame for a failure,
// the error is a *CannotRun.
func (l Launcher) Start(p Process, join func(*spawn.Script)) (pid int, started time.Time, err error) {
	argv, env := slices.Clone(p.Run.Argv), WithHome(p.Run.Env, p.User)
	program, found := FindProgram(argv[0], p.Cwd, env)
	if !found && p.Run.Fallback != "" {
		argv[0] = p.Run.Fallback
		program, found = FindProgram(argv[0], p.Cwd, env)
	}
	if !found {
		return 0, started, &CannotRun{command: argv[0], reason: "command not found in PATH", code: codeNotFound}
	}

	s := l.Forker.NewScript()
	join(s)
	s.LimitStack(p.Run.StackBytes)
	s.Add("start a session", unix.SYS_SETSID)
	s.AttachStreams(p.Stdio...)
	if p.Terminal {
		s.Add("take the terminal", unix.SYS_IOCTL, 0, unix.TIOCSCTTY)
	}
	if p.Gate == NoGate {
		s.CloseFrom(StdioCount)
	} else {
		s.Add("keep the gate", unix.SYS_DUP3, uintptr(p.Gate), gateFD)
		s.CloseFrom(gateFD + 1)
	}
	s.Add(chdirCall, unix.SYS_CHDIR, s.Text(p.Cwd))
	if l.Privileged {
		privileges.Drop(s, p.User)
	}
	sinceOpened := func() time.Duration { return 0 }
	if p.Gate != NoGate {
		sinceOpened = s.AwaitGate(gateFD)
	}
	s.Exec(program, argv, env)

	pid, err = s.Start()
	started = time.Now().Add(-sinceOpened())
	if cannot := blameCommand(err, argv[0], p.Cwd); cannot != nil {
		return 0, started, cannot
	}
	return pid, started, err
}

// ExitOf describes the end of a process that began at started.
func ExitOf(status unix.WaitStatus, usage *unix.Rusage, started time.Time) *wire.Exit {
	exit := &wire.Exit{Wall: time.Since(started), MaxRSS: usage.Maxrss << 10}
	if status.Exited() {
		exit.Code = status.ExitStatus()
	} else {
		exit.Signal = int(status.Signal())
	}
	return exit
}
