//go:build linux

// Package guestsession implements runner.Session for every runtime, with calls to the sandbox's guest.
// It owns a session's record on disk, its jobs and its Python interpreter. What differs between runtimes
// is behind Backend.
package guestsession

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/disk"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/guestfiles"
	"github.com/sandq/sandq/internal/runner/statedir"
	"github.com/sandq/sandq/internal/runner/verdict"
)

// Config is what a session is made of.
type Config struct {
	Dir statedir.Dir
	// ID is that of the session's sandbox.
	ID      string
	Record  Record
	Guest   *guestclient.Pool
	Backend Backend
	// Disk is nil for a session that has none. Detach closes it.
	Disk *disk.Disk
}

// Session implements runner.Session, where its methods are described.
type Session struct {
	dir       statedir.Dir
	id        string
	record    Record
	guest     *guestclient.Pool
	backend   Backend
	disk      *disk.Disk
	closeDisk func()

	runs        *runs
	interpreter *interpreter
	detached    atomic.Pointer[[]runner.DetachedJob]
	// turn is shared by the job that has the session's turn. thawed is shared by whatever must not meet
	// a freeze: a job that is starting, which would hold up the guest, and a file that is being moved.
	// Whoever needs both takes turn first.
	turn, thawed sharedLock
}

// New returns a session that is good for Destroy. For any other use it needs a Create or an Adopt.
func New(cfg Config) *Session {
	folder := cfg.Dir.Session(cfg.ID)
	runs := &runs{guest: cfg.Guest, tracker: cfg.Backend.Tracker, markerDir: folder}
	return &Session{
		dir: cfg.Dir, id: cfg.ID, record: cfg.Record, guest: cfg.Guest, backend: cfg.Backend,
		disk: cfg.Disk, closeDisk: sync.OnceFunc(cfg.Disk.Close),
		runs:        runs,
		interpreter: &interpreter{guest: cfg.Guest, runs: runs, runFile: filepath.Join(folder, interpreterFile), lost: cfg.Record.HadPython},
		turn:        newSharedLock(), thawed: newSharedLock(),
	}
}

// Create has the guest keep its cell, in which a job must be staged, and saves the session's record.
func (s *Session) Create(ctx context.Context) error {
	folder := s.dir.Session(s.id)
	if err := errors.Join(s.Check(ctx), os.MkdirAll(folder, 0o700)); err != nil {
		return err
	}
	if s.disk != nil {
		s.record.DiskDevice = s.disk.Device()
	}
	return errors.Join(s.disk.Confirm(), s.record.write(folder))
}

// Adopt takes over a session that an earlier process created, and kills what remains of the jobs that
// were running there, unless they were detached. After an error this process holds nothing of the session.
func (s *Session) Adopt(ctx context.Context) (runner.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, verdict.KillGrace)
	defer cancel()
	detached, err := s.runs.adopt(ctx)
	if err == nil {
		err = errors.Join(s.Check(ctx), s.backend.Resources.SetQuota(s.record.CPUs))
	}
	if err != nil {
		s.Detach()
		return nil, err
	}
	s.interpreter.adopt()
	var jobs []runner.DetachedJob
	for _, job := range detached {
		jobs = append(jobs, s.resumable(job))
	}
	s.detached.Store(&jobs)
	return s, nil
}

// Name implements runner.Session.
func (s *Session) Name() string { return s.record.Name }

// Workdir implements runner.Session.
func (s *Session) Workdir() string { return s.record.Workdir }

// ImageDigest implements runner.Session.
func (s *Session) ImageDigest() string { return s.record.Digest }

// Check implements runner.Session.
func (s *Session) Check(ctx context.Context) error {
	if s.disk.Damaged() {
		return fmt.Errorf("%w: %w", runner.ErrSandboxFailed, disk.ErrDamaged)
	}
	_, err := s.guest.Call(ctx, wire.SessionCall{})
	return err
}

// MemoryBytes implements runner.Session.
func (s *Session) MemoryBytes() int64 {
	used, _ := s.backend.Resources.Memory() // a session without its cgroups uses none
	return used
}

// CPUTime implements runner.Session.
func (s *Session) CPUTime() time.Duration {
	used, _ := s.backend.Resources.CPUTime() // a session without its cgroups uses none
	return used
}

// SetWeight implements runner.Session.
func (s *Session) SetWeight(weight float64) error { return s.backend.Resources.SetWeight(weight) }

// HasPython implements runner.Session.
func (s *Session) HasPython() bool { return s.interpreter.hasState() }

// TakeDetachedJobs implements runner.Session.
func (s *Session) TakeDetachedJobs() []runner.DetachedJob {
	if jobs := s.detached.Swap(nil); jobs != nil {
		return *jobs
	}
	return nil
}

// KillLargest implements runner.Session.
func (s *Session) KillLargest(ctx context.Context) bool { return s.backend.Resources.KillLargest(ctx) }

// Files implements runner.Session.
func (s *Session) Files() runner.Files {
	return guestfiles.New(guestfiles.Cell{
		Socket: s.guest.Socket(), Workdir: s.record.Workdir, DiskMB: s.record.DiskMB, Storage: s.backend.Storage,
		Lasting: s.disk, BeforeMove: s.thawed.share,
	})
}

// Dial implements runner.Session.
func (s *Session) Dial(ctx context.Context, port int) (runner.Port, error) {
	return s.guest.Dial(ctx, port)
}

// Listen implements runner.Session.
func (s *Session) Listen(ctx context.Context, port int) (net.Listener, error) {
	return s.guest.Listen(ctx, port)
}

// Freeze implements runner.Session.
func (s *Session) Freeze(ctx context.Context) error {
	return s.turn.exclusively(ctx, func() error {
		return s.thawed.exclusively(ctx, func() error { return freeze(ctx, s.backend.Freezer) })
	})
}

// Thaw implements runner.Session.
func (s *Session) Thaw(ctx context.Context) error {
	return s.thawed.exclusively(ctx, func() error { return s.backend.Freezer.SetFrozen(false) })
}

// Snapshot implements runner.Session.
func (s *Session) Snapshot(ctx context.Context, w runner.SnapshotWriter, mode runner.SnapshotMode) error {
	switch mode {
	case runner.WhileRunning:
		return s.Files().Snapshot(ctx, w)
	case runner.BetweenJobs:
		return s.turn.exclusively(ctx, func() error { return s.Snapshot(ctx, w, runner.WhileFrozen) })
	}
	freezer := s.backend.Freezer
	return s.thawed.exclusively(ctx, func() error {
		wasFrozen := freezer.Frozen()
		err := freeze(ctx, freezer)
		if err == nil {
			err = s.Files().Snapshot(ctx, w)
		}
		return errors.Join(err, freezer.SetFrozen(wasFrozen))
	})
}

// Detach implements runner.Session.
func (s *Session) Detach() {
	s.interpreter.detach()
	s.guest.Close()
	s.closeDisk()
}

// Destroy implements runner.Session.
func (s *Session) Destroy(ctx context.Context) error {
	err := s.backend.Remove(ctx)
	s.Detach()
	return err
}
