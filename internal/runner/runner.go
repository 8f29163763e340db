// Package runner defines how a worker runs commands: the interfaces Runtime, Sandbox and Session, and
// the values that pass through them. It contains no implementation.
//
// Each runtime is a package below this one, and package machine chooses among them.
package runner

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/sandq/sandq/api"
)

const (
	// GuestName is the file name of the program that runs inside each sandbox.
	GuestName = "sandq-guest"
	// Hostname is the host name of every sandbox that has one of its own.
	Hostname = "sandbox"
	// DefaultSocket is where the system's containerd listens.
	DefaultSocket = "/run/containerd/containerd.sock"
	// DefaultSnapshotter is containerd's own default on Linux.
	DefaultSnapshotter = "overlayfs"
)

var (
	// ErrSandboxFailed means that a sandbox's guest is dead, or has reported a fault.
	ErrSandboxFailed = errors.New("the sandbox failed")
	// ErrEnded means that a process is no longer there.
	ErrEnded = errors.New("the process has ended")
	// ErrFilesChanged means that a snapshot is of no use, because a file went or shrank while it was taken.
	ErrFilesChanged = errors.New("files changed while they were being saved")
	// ErrPortClosed means that nothing in a session listens on a port.
	ErrPortClosed = errors.New("nothing listens on the port")
)

// Dead reports whether an error from Session.Check means that the session is gone for good.
func Dead(err error) bool { return errors.Is(err, ErrSandboxFailed) }

// Runtime makes the sandboxes of the templates that name it.
type Runtime interface {
	// Available returns an *api.Error if this machine cannot make such sandboxes.
	Available() error
	// NewSandbox returns a sandbox that does not exist until it is started. Its first cell will
	// have a disk of diskMB.
	NewSandbox(image *Image, diskMB int64) Sandbox
	// Adopt takes over a session that an earlier process of the worker left in the sandbox with
	// this id. It kills what remains of the jobs that were running there.
	Adopt(ctx context.Context, id string) (Session, error)
}

// Sandbox runs one job at a time, each in a fresh cell: a root file system and a set of processes that
// hold nothing of any earlier job. Calls must not overlap, except for ID.
//
// A sandbox's life is Start, then Stage, Run and Reset for each job, and then Destroy.
type Sandbox interface {
	// ID returns the sandbox's present id, which Reset, Stage and Restage may change. It never blocks.
	ID() string
	// Start creates the sandbox and its first cell. The sandbox needs a Destroy even if Start fails.
	Start(ctx context.Context) error
	// Check returns an error unless the sandbox is alive and has a fresh cell.
	Check(ctx context.Context) error
	// Stage writes the job's files into the fresh cell and sets its limits. Nothing runs yet.
	// An *api.Error means that the job cannot start in any sandbox.
	Stage(ctx context.Context, job *Job) error
	// Run starts the staged job, once, and returns when all its processes are gone and all its
	// output is written. Canceling ctx kills the job. An error means that the job may have
	// started, and that its outcome is unknown.
	Run(ctx context.Context, streams Streams) (Outcome, error)
	// Restage sets up another step of the staged job, in a fresh cell that has the files which the
	// job's first cell had at its end. Only the job's command, variables, limits and Files count.
	// Those files are for this step alone, and an *api.Error is about one of them. After any other error the
	// sandbox is good only for Destroy.
	Restage(ctx context.Context, job *Job) error
	// Files returns the files of the present cell. All calls but Snapshot and Restore need a staged job.
	Files() Files
	// Listen returns a listener on a port of the present cell's loopback interface. The caller
	// must close it before the next cell is made.
	Listen(ctx context.Context, port int) (net.Listener, error)
	// Keep turns a sandbox that has a fresh cell into a session with the user, folder, variables
	// and limits of base. The sandbox is then of no further use. Keep returns a session even if
	// it fails, and that session needs a Destroy.
	Keep(ctx context.Context, name string, base *Job) (Session, error)
	// Reset destroys the present cell and makes a fresh one. After an error the sandbox is good
	// only for Destroy.
	Reset(ctx context.Context) error
	// Destroy removes all that exists of the sandbox. It is safe to repeat.
	Destroy(ctx context.Context) error
}

// Session is a sandbox whose cell is kept across jobs, and across restarts of the worker. It is safe
// for concurrent use.
type Session interface {
	// Name returns the name that was given to Sandbox.Keep.
	Name() string
	// Workdir returns the folder where relative paths start.
	Workdir() string
	// ImageDigest returns the digest of the session's image.
	ImageDigest() string
	// Check returns an error unless the cell is alive. Dead tells its errors apart.
	Check(ctx context.Context) error
	// MemoryBytes returns the memory that the session's processes use, without the file cache.
	MemoryBytes() int64
	// CPUTime returns what the session's processes have used so far.
	CPUTime() time.Duration
	// SetWeight sets the session's share of a CPU that others want too. An ordinary process has the weight 1.
	SetWeight(weight float64) error
	// HasPython reports whether the session has had Python variables of which no job has said that they are gone.
	HasPython() bool
	// KillLargest kills the process that has the most memory, because the worker needs that. It reports
	// whether there was one. A job that fails for it gets no verdict.
	KillLargest(ctx context.Context) bool

	// Stage writes a job's files into the session. Of the job's limits only the times count, and
	// a timeout of 0 means none. An *api.Error means that the job cannot start.
	Stage(ctx context.Context, job *Job) (SessionJob, error)
	// Files returns the session's files.
	Files() Files
	// Dial connects to a port on the session's loopback interface, or returns ErrPortClosed.
	Dial(ctx context.Context, port int) (Port, error)
	// Listen returns a listener on a port of the session's loopback interface. Every call gets the
	// same socket, which stays open for as long as the session.
	Listen(ctx context.Context, port int) (net.Listener, error)

	// TakeDetachedJobs returns, to its first caller, the background jobs that an earlier process has left
	// running. Each needs a Run.
	TakeDetachedJobs() []DetachedJob

	// Freeze stops all the session's processes, once no job is starting and none has the session's turn.
	// File calls go on working.
	Freeze(ctx context.Context) error
	// Thaw undoes Freeze.
	Thaw(ctx context.Context) error
	// Snapshot is that of Files, with a choice of what the session's processes do meanwhile.
	Snapshot(ctx context.Context, w SnapshotWriter, mode SnapshotMode) error

	// Detach lets go of a session that goes on without this process. No call may be under way.
	Detach()
	// Destroy removes all that exists of the session. It is safe to repeat.
	Destroy(ctx context.Context) error
}

// SnapshotMode says what a session's processes do during a snapshot.
type SnapshotMode int

// The modes.
const (
	// WhileRunning leaves them as they are.
	WhileRunning SnapshotMode = iota
	// WhileFrozen stops them all, and lets no job start.
	WhileFrozen
	// BetweenJobs is WhileFrozen, but first waits for the job that has the session's turn. That is
	// any job but a parallel or a background one.
	BetweenJobs
)

// DetachedError is the error of a background job that runs on after its Streams.Detach.
type DetachedError struct {
	// Save keeps some state with the job. Without it, the next process kills the job.
	Save func(state []byte) error
}

func (*DetachedError) Error() string { return "the job was left running for the worker's next process" }

// DetachedJob is such a job, as the next process finds it.
type DetachedJob struct {
	// State is what Save was given.
	State []byte
	// Run is that of SessionJob, but starts nothing. The streams have no Stdin.
	Run func(ctx context.Context, streams Streams) (Outcome, error)
}

// SessionJob is a job that is staged in a session. It needs a Close.
type SessionJob interface {
	// Run starts the job, once, and returns when its first process has ended. Other processes live
	// on, unless ctx or a limit ended the job. An error means that the job may have started, and
	// that its outcome is unknown.
	Run(ctx context.Context, streams Streams) (Outcome, error)
	// Restage sets up another step of the job. Only its command, variables and limits count.
	Restage(ctx context.Context, job *Job) error
	// Files returns the session's files.
	Files() Files
	// Close removes the job's program, unless the job changed it, so that the next job's program
	// can have the same name.
	Close()
}

// Process is the first process of a job that runs in a session. Once it is gone, its methods
// return ErrEnded.
type Process interface {
	// Signal signals its process group.
	Signal(ctx context.Context, signal syscall.Signal) error
	// Resize sets the size of its terminal.
	Resize(ctx context.Context, size api.Terminal) error
}

// Port is a TCP connection into a session. Close also ends any Read or Write.
type Port interface {
	io.ReadWriteCloser
	// CloseWrite tells the server that no more data will come.
	CloseWrite() error
}
