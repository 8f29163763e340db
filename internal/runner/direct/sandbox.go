//go:build linux

// Package direct implements runner.Sandbox over a direct guest: one that makes no cells, and starts
// jobs right where it runs itself. Each job gets a fresh Environment in place of a cell, and runs there
// as the only job of a session that ends with it.
//
// The runtimes container and process each supply an Environment.
package direct

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/disk"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/guestfiles"
	"github.com/sandq/sandq/internal/runner/guestsession"
	"github.com/sandq/sandq/internal/runner/jobspec"
	"github.com/sandq/sandq/internal/runner/statedir"
	"github.com/sandq/sandq/internal/runner/verdict"
)

// renewTimeout bounds a renewal that the caller cannot cancel.
const renewTimeout = 2 * time.Minute

// Environment is where a direct guest runs, such as a container or a folder. Calls do not overlap,
// except for ID.
type Environment interface {
	// ID returns the id of the sandbox, which Renew may change.
	ID() string
	// Image returns the image as jobs see it, once Renew has succeeded.
	Image() *runner.Image
	// Renew gives the environment fresh files, and returns once its guest answers. With laterStep,
	// the files are those that the job's first step had at its end.
	Renew(ctx context.Context, diskMB int64, laterStep bool) error
	// Fits reports whether a job whose disk is of diskMB can run without a Renew.
	Fits(diskMB int64) bool
	// Disk returns the present scratch disk, or nil if the environment has none.
	Disk() *disk.Disk
	// Folder returns the host's folder with the environment's files, or "" if it has a root of its own.
	Folder() string
	// Dedicate readies a fresh environment for a session, whose ref is the same after each wake.
	Dedicate(ctx context.Context, ref string) error
	// Adapt returns a job as the environment needs it, or refuses it with an *api.Error.
	Adapt(job *runner.Job) (*runner.Job, error)
	// Limit sets a job's limits, and returns the MemoryCeiling of its session.
	Limit(ctx context.Context, guest *guestclient.Pool, limits api.Limits) (memoryCeiling int64, err error)
	// Backend returns what a session in the environment needs.
	Backend(guest *guestclient.Pool, record guestsession.Record, onlyJob bool) guestsession.Backend
	// MeterMemory is called just before a job starts. The function that it returns gives the job's
	// peak, or 0 if that is not known.
	MeterMemory() (peak func() int64)
	// EndJob kills the processes that a job has left. After an error the job has no verdict.
	EndJob(ctx context.Context, tracker guestsession.Tracker) error
	// Release closes all that this process holds of the environment.
	Release()
	// Remove destroys whatever exists of the environment. It is safe to repeat.
	Remove(ctx context.Context) error
}

// Sandbox implements runner.Sandbox, where its methods are described.
type Sandbox struct {
	runtime string
	dir     statedir.Dir
	env     Environment
	guest   *guestclient.Pool
	diskMB  int64

	// fresh says that the environment has been renewed, and has had no job since.
	fresh bool
	// workdir and programName are those of the last Stage.
	workdir, programName string
	staged               *stagedJob
	// broken is the first sign that the sandbox cannot be trusted with another job.
	broken error
}

// stagedJob is a job that only needs starting.
type stagedJob struct {
	job      runner.SessionJob
	session  guestsession.Config
	memoryMB int64
}

// NewSandbox returns a sandbox of the runtime with this name, in an environment that has not been made yet.
func NewSandbox(runtime string, dir statedir.Dir, env Environment, diskMB int64) *Sandbox {
	return &Sandbox{runtime: runtime, dir: dir, env: env, guest: guestclient.NewPool(dir.Socket(env.ID())), diskMB: diskMB}
}

// AwaitGuest returns once the guest that an environment has just started answers.
func AwaitGuest(ctx context.Context, dir statedir.Dir, id string) error {
	conn := guestclient.NewConn(dir.Socket(id))
	defer conn.Close()
	return conn.AwaitReady(ctx, func() string { return dir.GuestLog(id) })
}

// ID implements runner.Sandbox.
func (s *Sandbox) ID() string { return s.env.ID() }

// Start implements runner.Sandbox.
func (s *Sandbox) Start(ctx context.Context) error { return s.Reset(ctx) }

// Check implements runner.Sandbox.
func (s *Sandbox) Check(ctx context.Context) error {
	if s.broken != nil {
		return s.broken
	}
	if !s.fresh {
		return errors.New("the sandbox has no fresh cell")
	}
	_, err := s.guest.Call(ctx, wire.SessionCall{})
	return err
}

// Reset implements runner.Sandbox.
func (s *Sandbox) Reset(ctx context.Context) error {
	if s.fresh {
		return s.broken
	}
	return s.renew(ctx, false)
}

func (s *Sandbox) renew(ctx context.Context, laterStep bool) error {
	s.staged = nil
	if s.broken != nil {
		return s.broken
	}
	s.broken = s.env.Renew(ctx, s.diskMB, laterStep)
	s.fresh = !laterStep
	if socket := s.dir.Socket(s.ID()); socket != s.guest.Socket() {
		s.guest.Close()
		s.guest = guestclient.NewPool(socket)
	}
	return s.broken
}

// Stage implements runner.Sandbox.
func (s *Sandbox) Stage(ctx context.Context, job *runner.Job) error {
	if s.broken != nil {
		return s.broken
	}
	if !s.env.Fits(job.Limits.DiskMB) {
		s.diskMB = job.Limits.DiskMB
		// A job that is called off meanwhile must not leave the sandbox in doubt.
		renewCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewTimeout)
		defer cancel()
		if err := s.renew(renewCtx, false); err != nil {
			return err
		}
	}
	job, err := s.env.Adapt(job)
	if err != nil {
		return err
	}
	s.fresh = false
	s.env.Disk().UseFor(job.Tenant)
	if err := s.restoreSnapshot(ctx, job.Snapshot); err != nil {
		return err
	}
	spec, contents := jobspec.Stage(job, &s.env.Image().Config)
	conn := s.guest.Get()
	programPath, err := conn.Stage(ctx, spec, contents)
	s.guest.Put(conn)
	if err != nil {
		return err
	}
	s.workdir = spec.Workdir
	s.programName = jobspec.ProgramName(job, programPath)
	return s.prepareRun(ctx, job, spec)
}

func (s *Sandbox) restoreSnapshot(ctx context.Context, snapshot *runner.File) error {
	if snapshot == nil {
		return nil
	}
	content, err := snapshot.Open(ctx)
	if err != nil {
		return err
	}
	defer content.Close()
	return s.Files().Restore(ctx, content)
}

// Restage implements runner.Sandbox.
func (s *Sandbox) Restage(ctx context.Context, job *runner.Job) error {
	s.diskMB = job.Limits.DiskMB
	if err := s.renew(ctx, true); err != nil {
		return err
	}
	job, err := s.env.Adapt(job)
	if err != nil {
		return err
	}
	s.env.Disk().UseFor(job.Tenant)
	spec, contents := jobspec.Files(job, &s.env.Image().Config)
	conn := s.guest.Get()
	if len(contents) > 0 {
		_, err = conn.Stage(ctx, spec, contents)
	} else {
		// This only names the user. If an earlier step has removed that, the start says so.
		_, err = conn.Call(ctx, wire.Request{Stage: &wire.Stage{User: spec.User, Workdir: "/", Cwd: "/"}})
	}
	s.guest.Put(conn)
	if err != nil {
		s.broken = err
		return err
	}
	return s.prepareRun(ctx, job, spec)
}

// prepareRun sets the limits of a job whose files are in place.
func (s *Sandbox) prepareRun(ctx context.Context, job *runner.Job, spec *wire.Stage) error {
	record := guestsession.Record{Runtime: s.runtime, Config: s.env.Image().Config, CPUs: job.Limits.CPUs, PIDs: job.Limits.PIDs}
	record.MemoryCeiling, s.broken = s.env.Limit(ctx, s.guest, job.Limits)
	if s.broken != nil {
		return s.broken
	}
	session := s.sessionConfig(s.guest, record, true)
	s.staged = &stagedJob{job: guestsession.OnlyJob(session, job, spec, s.programName), session: session, memoryMB: job.Limits.MemoryMB}
	return nil
}

func (s *Sandbox) sessionConfig(guest *guestclient.Pool, record guestsession.Record, onlyJob bool) guestsession.Config {
	scratch := s.env.Disk()
	if !onlyJob { // the session outlasts the environment
		scratch.Retain()
	}
	return guestsession.Config{Dir: s.dir, ID: s.ID(), Record: record, Guest: guest, Disk: scratch, Backend: s.env.Backend(guest, record, onlyJob)}
}

// Run implements runner.Sandbox. A direct guest has no start gate, so the permit comes before the process.
func (s *Sandbox) Run(ctx context.Context, streams runner.Streams) (runner.Outcome, error) {
	staged := s.staged
	if staged == nil {
		return runner.Outcome{}, errors.New("no job is staged")
	}
	s.staged = nil
	if streams.Permit != nil {
		if err := streams.Permit(); err != nil {
			return runner.Outcome{}, err
		}
	}
	peak := s.env.MeterMemory()
	outcome, err := staged.job.Run(ctx, streams)
	outcome.PeakMemory = min(cmp.Or(peak(), outcome.PeakMemory), staged.memoryMB<<20)
	if err == nil {
		killCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), verdict.KillGrace)
		defer cancel()
		err = s.env.EndJob(killCtx, staged.session.Backend.Tracker)
	}
	if err != nil {
		s.broken = fmt.Errorf("%w%s", err, s.dir.GuestLog(s.ID()))
		return runner.Outcome{}, s.broken
	}
	return outcome, nil
}

// Files implements runner.Sandbox.
func (s *Sandbox) Files() runner.Files {
	return guestfiles.New(guestfiles.Cell{
		Socket: s.guest.Socket(), Workdir: s.workdir, DiskMB: s.diskMB, Storage: guestfiles.Storage{Folder: s.env.Folder()},
	})
}

// Listen implements runner.Sandbox.
func (s *Sandbox) Listen(ctx context.Context, port int) (net.Listener, error) {
	return s.guest.Listen(ctx, port)
}

// Keep implements runner.Sandbox.
func (s *Sandbox) Keep(ctx context.Context, name string, base *runner.Job) (runner.Session, error) {
	defer s.release()
	err := s.env.Dedicate(ctx, cmp.Or(base.SessionRef, name))
	if err == nil {
		err = s.Stage(ctx, base)
	}
	guest := guestclient.NewPool(s.guest.Socket())
	if err != nil {
		return guestsession.New(s.sessionConfig(guest, guestsession.Record{Runtime: s.runtime}, false)), err
	}
	record := guestsession.NewRecord(name, s.workdir, s.env.Image(), base)
	record.Runtime = s.runtime
	record.PIDs = base.Limits.PIDs
	record.MemoryCeiling = s.staged.session.Record.MemoryCeiling
	session := guestsession.New(s.sessionConfig(guest, record, false))
	return session, session.Create(ctx)
}

// Destroy implements runner.Sandbox.
func (s *Sandbox) Destroy(ctx context.Context) error {
	s.release()
	return s.env.Remove(ctx)
}

// release closes all that this process holds of the sandbox.
func (s *Sandbox) release() {
	s.guest.Close()
	s.env.Release()
}
