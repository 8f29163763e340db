//go:build linux

package guestsession

import (
	"context"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/guestfiles"
)

// Backend is what a session needs from its runtime.
type Backend struct {
	Tracker   Tracker
	Freezer   Freezer
	Resources Resources
	// Remove destroys whatever exists of the session. It must be safe to repeat.
	Remove func(context.Context) error
	// Adapt, unless nil, returns a job as the runtime needs it, or refuses it with an *api.Error.
	Adapt func(*runner.Job) (*runner.Job, error)

	// Storage is where snapshots are read from.
	Storage guestfiles.Storage
	// RelaysOutput says that output passes through the guest, which must be asked to flush it.
	RelaysOutput bool
	// UnifiedCgroups says that the descriptors from Tracker.Open are of cgroup v2.
	UnifiedCgroups bool
}

// Tracker knows which processes belong to each run. A run is one process that the guest has started,
// with all its descendants.
type Tracker interface {
	// Open prepares a run, and returns the descriptors that the guest needs to start a process in it.
	Open(run string) (fds []int, err error)
	// List returns the runs that still need a Forget.
	List() []string
	// Forget frees what Open made. It reports false if the run still has processes.
	Forget(run string) bool
	// CPUTime returns what a run's processes have used.
	CPUTime(run string) (time.Duration, error)
	// MemoryKills counts a run's processes that were killed for memory.
	MemoryKills(run string) int64
	// Kill ends a run's processes, or all but its first, and waits until they are gone.
	Kill(ctx context.Context, run string, spareFirst bool) error
	// Disown parts an interpreter from the children that a job has left. If they become a run that
	// needs a Forget, it returns that run.
	Disown(run string) string
}

// Freezer stops and resumes all the processes of a session.
type Freezer interface {
	// SetFrozen may return before the processes have stopped.
	SetFrozen(frozen bool) error
	// Frozen reports whether every process has stopped.
	Frozen() bool
}

// Resources are the CPUs and memory of a whole session.
type Resources interface {
	// SetWeight and CPUTime are those of runner.Session.
	SetWeight(weight float64) error
	CPUTime() (time.Duration, error)
	// SetQuota sets the session's limit of CPUs.
	SetQuota(cpus float64) error
	// Memory returns the bytes in use, without the file cache.
	Memory() (int64, error)
	// KillLargest is that of runner.Session. The tracker counts its victim among MemoryKills.
	KillLargest(ctx context.Context) bool
	// Monitor starts to watch the session for the length of one job.
	Monitor() (Monitor, error)
}

// Monitor tells whether a lack of memory or processes during one job is that job's doing, another
// job's, or the host's. It needs a Close.
type Monitor interface {
	// EnforceMemory holds the session to its memory limit until stop is called, if the kernel does not.
	EnforceMemory() (stop func())
	// MemoryShortage reports whether the session has lost a process that may be any job's, and
	// whether it has met its own limit.
	MemoryShortage() (killed, atLimit bool)
	// BlameCrash is called when the guest has failed during the job. If the job caused that by
	// meeting one of its limits, it returns the job's outcome.
	BlameCrash() (_ runner.Outcome, blamed bool)
	Close()
}

// Unsupported returns the error for a feature that a runtime lacks.
func Unsupported(runtime, feature string) *api.Error {
	return api.NewError(api.CodeUnsupportedByRuntime, "the runtime %s does not support %s", api.Quote(runtime), feature)
}
