package runner

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/pathrule"
)

// Job is one command for a sandbox or a session. Its fields have been validated, and all its limits
// but CPUTimeS are set.
type Job struct {
	// Tenant is whose share of the machine's disk the job takes.
	Tenant string
	// Command returns the argv, given the name under which Program was saved.
	Command func(program string) []string
	// Fallback replaces the command's first word if that is not found.
	Fallback string
	// Program is the job's source code. Its path is relative to the job's cwd. It never replaces a file.
	Program *File
	// Snapshot, unless nil, has the files of a session to start from.
	Snapshot *File
	Files    []File
	// Paths, unless nil, say where Files may go.
	Paths *pathrule.Rules
	Env   map[string]string
	// User and Workdir replace the image's. Cwd is relative to the working folder.
	User, Workdir, Cwd string
	Limits             api.Limits
	// Buffered says that nobody watches the output live, so the program may buffer it.
	Buffered bool
	// Warm may be nil.
	Warm *Warm

	// These are for a session's job. Python replaces Command and Program.
	Background, Parallel bool
	Terminal             *api.Terminal
	Python               *Python
	// HadPython is for Sandbox.Keep. It says that the session had Python variables before it came here.
	HadPython bool
	// SessionRef is for Sandbox.Keep too. Unlike the name, it stays the same after each wake. It may be empty.
	SessionRef string
}

// File is an input file.
type File struct {
	Path string
	Mode uint32
	Size int64
	Open func(context.Context) (io.ReadCloser, error)
}

// Warm lets a job run as a fork of its sandbox's warm interpreter, if that changes nothing that the
// job can rely on. A runtime that has no warm interpreter ignores it.
type Warm struct {
	// Model is the job that the interpreter starts as. It comes from the template alone, so it is
	// the same for all jobs of a sandbox.
	Model *Job
	// Hidden modules are imported in advance, but a program sees none until it imports it.
	Hidden []string
	// Preload modules are imported as if each program began by importing them.
	Preload []string
	// Failed is called with the reason why a sandbox has no interpreter. Its jobs then start as usual.
	Failed func(reason string)
}

// Python is code for a session's interpreter.
type Python struct {
	// Interpreter is the command that starts one, without any file to run.
	Interpreter []string
	Code        []byte
}

// Streams are a job's standard streams, and the callbacks around its start.
type Streams struct {
	// Stdin, unless nil, is read to its end before the start. The job gets it as a regular file.
	Stdin io.Reader
	// StdinBytes is the size of Stdin, which decides whether that file is in memory.
	StdinBytes int64
	// Feed, unless nil, is input that arrives while the job runs. The job gets it through a pipe,
	// in place of Stdin. It is closed when the job ends.
	Feed io.ReadCloser
	// Writes to these must neither block nor fail. A nil Stderr merges into Stdout.
	Stdout, Stderr io.Writer
	// Peer, unless nil, connects the job straight to another process, in place of Stdin and Stdout.
	Peer *Peer
	// Permit, unless nil, is called once by Sandbox.Run, and the job starts only if it returns nil.
	// Otherwise Run returns its error, and the sandbox can be used again.
	Permit func() error
	// Started, unless nil, is called with the process of a session's job.
	Started func(Process)
	// Detach, unless nil, is closed to let go of a session's job that is to run on. Run then returns a
	// *DetachedError, or kills the job if the runtime cannot do that.
	Detach <-chan struct{}
}

// Peer has the job's ends of two blocking pipes. Their owner closes them after the run.
type Peer struct{ Stdin, Stdout *os.File }

// Outcome is how a job ended.
type Outcome struct {
	// Status is a verdict, or canceled if the context ended the job.
	Status api.Status
	// ExitCode is 128+Signal after a signal.
	ExitCode, Signal int
	Wall, CPU        time.Duration
	PeakMemory       int64
	// Warm says that the job was a fork of the warm interpreter.
	Warm bool
	// Evaluation is from a session's interpreter.
	Evaluation api.Evaluation
}
