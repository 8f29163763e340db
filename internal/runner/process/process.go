//go:build linux

// Package process is the runtime that runs jobs as ordinary processes of the worker's user, each in a
// folder of its own. It needs neither containerd nor root, and it isolates nothing.
package process

import (
	"context"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/direct"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/guestsession"
	"github.com/sandq/sandq/internal/runner/statedir"
)

// Runtime implements runner.Runtime.
type Runtime struct {
	dir   statedir.Dir
	guest string
}

// New returns the runtime, given the worker's folder and the path of the guest program.
func New(dir statedir.Dir, guest string) *Runtime { return &Runtime{dir: dir, guest: guest} }

// Available implements runner.Runtime.
func (r *Runtime) Available() error { return nil }

// NewSandbox implements runner.Runtime. It ignores the image.
func (r *Runtime) NewSandbox(_ *runner.Image, diskMB int64) runner.Sandbox {
	return direct.NewSandbox(api.RuntimeProcess, r.dir, r.folder(statedir.NewID()), diskMB)
}

// Adopt implements runner.Runtime.
func (r *Runtime) Adopt(ctx context.Context, id string) (runner.Session, error) {
	record, err := guestsession.ReadRecord(r.dir, id)
	if err != nil {
		return nil, err
	}
	guest := guestclient.NewPool(r.dir.Socket(id))
	backend := r.folder(id).Backend(guest, record, false)
	return guestsession.New(guestsession.Config{Dir: r.dir, ID: id, Record: record, Guest: guest, Backend: backend}).Adopt(ctx)
}

// Remove destroys whatever exists of one sandbox or session. It is safe to repeat.
func (r *Runtime) Remove(ctx context.Context, id string) error { return r.folder(id).Remove(ctx) }

func (r *Runtime) folder(id string) *folder { return &folder{dir: r.dir, guest: r.guest, id: id} }

// resources implements guestsession.Resources for a session that has no limits of CPUs or memory.
type resources struct{ tracker *direct.Tracker }

func (resources) SetWeight(float64) error          { return nil }
func (resources) SetQuota(float64) error           { return nil }
func (resources) KillLargest(context.Context) bool { return false }

func (r resources) CPUTime() (time.Duration, error) { return r.tracker.CPUTime(direct.AllRuns) }

func (r resources) Memory() (int64, error) {
	usage, err := r.tracker.Measure(direct.AllRuns)
	return usage.Memory, err
}

func (resources) Monitor() (guestsession.Monitor, error) { return noMonitor{}, nil }

// noMonitor implements guestsession.Monitor where there is no limit to meet.
type noMonitor struct{}

func (noMonitor) EnforceMemory() (stop func())           { return func() {} }
func (noMonitor) MemoryShortage() (killed, atLimit bool) { return false, false }
func (noMonitor) BlameCrash() (runner.Outcome, bool)     { return runner.Outcome{}, false }
func (noMonitor) Close()                                 {}
