//go:build linux

package guestsession

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/stdio"
	"github.com/sandq/sandq/internal/runner/verdict"
)

const killSignal = int(syscall.SIGKILL)

// runs starts a session's runs and cleans up after them. It is safe for concurrent use.
type runs struct {
	guest   *guestclient.Pool
	tracker Tracker
	// markerDir has a file for each run of an unfinished job, so that a later process of the worker knows
	// which to kill. The file is empty unless the job was detached. The folder is "" where no later process takes over.
	markerDir string

	mu sync.Mutex
	// lingering are the runs that have ended, but left processes.
	lingering []string
}

// start has the guest start the first process of a run.
func (r *runs) start(ctx context.Context, run string, start *wire.Start, pipes *stdio.Pipes) error {
	cgroups, err := r.tracker.Open(run)
	defer wire.CloseAll(cgroups...)
	if err != nil {
		return err
	}
	call := wire.SessionCall{Run: run, Start: start, Merged: pipes.Merged()}
	_, err = r.guest.Call(ctx, call, append(pipes.JobFDs(), cgroups...)...)
	return err
}

// await returns once the first process of a run has ended.
func (r *runs) await(ctx context.Context, run string) (*wire.Exit, error) {
	reply, err := r.guest.Call(ctx, wire.SessionCall{Run: run, Wait: true})
	if err == nil && reply.Exit == nil {
		err = verdict.ErrNoExit
	}
	return reply.Exit, err
}

// kill ends a run's processes, even if ctx has ended.
func (r *runs) kill(ctx context.Context, run string, spareFirst bool) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), verdict.KillGrace)
	defer cancel()
	return r.tracker.Kill(ctx, run, spareFirst)
}

// mark notes that a run belongs to an unfinished job, until unmark is called.
func (r *runs) mark(run string) (unmark func(), err error) {
	if r.markerDir == "" {
		return func() {}, nil
	}
	marker := filepath.Join(r.markerDir, run)
	return func() { _ = os.Remove(marker) }, os.WriteFile(marker, nil, 0o600)
}

// retire has the tracker forget a run that has ended: now, or once its last process has gone.
func (r *runs) retire(run string) {
	r.mu.Lock()
	ended := append([]string{run}, r.lingering...)
	r.lingering = nil
	r.mu.Unlock()

	ended = slices.DeleteFunc(ended, r.tracker.Forget)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.lingering = append(r.lingering, ended...)
}

// adopt takes over the runs of an earlier process. Of those that it had marked, it returns the detached
// ones and kills the others.
func (r *runs) adopt(ctx context.Context) (detached []detachedRun, _ error) {
	r.lingering = r.tracker.List()
	entries, _ := os.ReadDir(r.markerDir) // the record has just been read from there
	for _, entry := range entries {
		run := entry.Name()
		if run == recordFile || run == interpreterFile {
			continue
		}
		if job, found := readDetachedRun(r.markerDir, run); found {
			r.lingering = slices.DeleteFunc(r.lingering, func(other string) bool { return other == run })
			detached = append(detached, job)
		} else if err := errors.Join(r.tracker.Kill(ctx, run, false), os.Remove(filepath.Join(r.markerDir, run))); err != nil {
			return nil, err
		}
	}
	return detached, nil
}

// process implements runner.Process.
type process struct {
	guest *guestclient.Pool
	run   string
}

func (p process) Signal(ctx context.Context, signal syscall.Signal) error {
	return p.control(ctx, wire.SessionCall{Run: p.run, Signal: int(signal)})
}

func (p process) Resize(ctx context.Context, size api.Terminal) error {
	return p.control(ctx, wire.SessionCall{Run: p.run, Resize: window(size)})
}

func (p process) control(ctx context.Context, call wire.SessionCall) error {
	reply, err := p.guest.CallOnce(ctx, call)
	if err == nil && !reply.Done {
		return runner.ErrEnded
	}
	return err
}

func window(size api.Terminal) *wire.Window {
	return &wire.Window{Rows: uint16(size.Rows), Cols: uint16(size.Cols)}
}
