//go:build linux

package cells

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/plugins"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/cgroup"
	"github.com/sandq/sandq/internal/runner/containerhost"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/guestfiles"
	"github.com/sandq/sandq/internal/runner/guestsession"
	"github.com/sandq/sandq/internal/runner/jobspec"
)

// trustFreshFor is how long Check relies on the guest's word that it has a fresh cell.
const trustFreshFor = time.Second

// sandbox implements runner.Sandbox.
type sandbox struct {
	host    *containerhost.Host
	id      string
	image   *runner.Image
	guest   *guestclient.Conn
	limiter cgroup.Limiter
	// mountNamespace is the sandbox's own. It is nil until a job has a later step.
	mountNamespace *os.File

	disks    diskSet
	prestage prestage
	warm     warmInterpreter

	// cell is the number of the present cell, and diskMB the size of its disk.
	cell   int
	diskMB int64
	// freshAt is when the guest last said that it has a fresh cell, if it still has.
	freshAt time.Time
	// workdir and programName are those of the last Stage.
	workdir, programName string
	staged               *stagedJob
	// broken is the first sign that the sandbox cannot be trusted with another job.
	broken error
}

func (s *sandbox) ID() string { return s.id }

func (s *sandbox) Start(ctx context.Context) (err error) {
	if err := s.startContainer(ctx); err != nil {
		return fmt.Errorf("create a sandbox: %w", err)
	}
	s.limiter, err = s.host.Cgroups().NewLimiter(s.host.CgroupName(s.id))
	if err != nil {
		return fmt.Errorf("make the job's cgroup: %w", err)
	}
	if err := s.guest.AwaitReady(ctx, s.guestLog); err != nil {
		return err
	}
	return s.Reset(ctx)
}

func (s *sandbox) startContainer(ctx context.Context) error {
	// A call that is cut short can go on inside containerd, and race the Destroy.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), containerhost.CreateTimeout)
	defer cancel()
	if _, err := s.host.ViewImage(ctx, s.id, s.image); err != nil {
		return err
	}
	cgroupName := s.host.CgroupName(s.id)
	spec := containerhost.Spec(s.host.Guest(), s.host.Dir().Sandbox(s.id), cgroupName)
	spec.Mounts = append(spec.Mounts, s.host.Cgroups().GuestMounts(cgroupName)...)
	runc := containerd.WithRuntime(plugins.RuntimeRuncV2, containerhost.RuncOptions())
	return s.host.Start(ctx, containerhost.Container{ID: s.id, Spec: spec, Runtime: runc})
}

func (s *sandbox) guestLog() string { return s.host.Dir().GuestLog(s.id) }

func (s *sandbox) Check(ctx context.Context) error {
	if s.broken != nil {
		return s.broken
	}
	// A guest that has just answered, and has not hung up, need not be asked again.
	if time.Since(s.freshAt) < trustFreshFor && s.guest.Connected() {
		return nil
	}
	reply, err := s.guest.Call(ctx, wire.Request{})
	if err == nil && !reply.Ready {
		return errors.New("the sandbox has no fresh cell")
	}
	return err
}

func (s *sandbox) Reset(ctx context.Context) error {
	s.disks.base = nil
	if err := s.renew(ctx); err != nil {
		return err
	}
	s.freshAt = time.Now()
	return nil
}

// renew replaces the cell. If that fails, the sandbox is broken.
func (s *sandbox) renew(ctx context.Context) error {
	s.staged = nil
	if s.broken == nil {
		s.broken = s.replaceCell(ctx)
	}
	return s.broken
}

// replaceCell makes a cell whose disk is of s.diskMB, and whose cgroup has its counters at zero.
func (s *sandbox) replaceCell(ctx context.Context) error {
	newCgroup, err := s.limiter.Renew()
	if err != nil {
		return err
	}
	s.cell++
	laterStep := s.disks.base != nil
	prepare := wire.Prepare{Cell: s.cell, NewCgroup: newCgroup, Prestage: s.prestage.forNextCell(laterStep)}
	fds, err := s.disks.advance(ctx, s.diskMB, &prepare)
	if err != nil {
		return err
	}
	if _, err := s.guest.Call(ctx, wire.Request{Prepare: &prepare}, fds...); err != nil {
		return fmt.Errorf("make a cell: %w", err)
	}
	if !laterStep {
		return nil
	}
	if err := s.enterLaterStep(ctx); err != nil {
		return fmt.Errorf("make the cell of a later step: %w", err)
	}
	return nil
}

// enterLaterStep mounts the root of a later step's cell, and has the guest finish that cell.
func (s *sandbox) enterLaterStep(ctx context.Context) (err error) {
	if s.mountNamespace == nil {
		s.mountNamespace, err = s.guest.MountNamespace(ctx)
		if err != nil {
			return err
		}
	}
	root, err := mountStepRoot(s.mountNamespace, s.disks.base, s.disks.current())
	if err != nil {
		return err
	}
	defer wire.CloseAll(root)
	_, err = s.guest.Call(ctx, wire.Request{Enter: &wire.Enter{Cell: s.cell}}, root)
	return err
}

func (s *sandbox) Stage(ctx context.Context, job *runner.Job) error {
	err := s.stage(ctx, job)
	if !guestclient.IsBroken(err) || ctx.Err() != nil {
		return err
	}
	// Some files may have been written, so a second try needs a new cell.
	if err := s.Reset(ctx); err != nil {
		return err
	}
	return s.stage(ctx, job)
}

func (s *sandbox) stage(ctx context.Context, job *runner.Job) error {
	if s.broken != nil {
		return s.broken
	}
	spec, contents := jobspec.Stage(job, &s.image.Config)
	spec.FromSnapshot = job.Snapshot != nil
	if err := s.fitCell(ctx, spec, job.Limits); err != nil {
		return err
	}
	s.disks.current().UseFor(job.Tenant)
	if err := s.restoreSnapshot(ctx, job.Snapshot); err != nil {
		return err
	}
	programPath, err := s.writeFiles(ctx, spec, contents)
	if err != nil {
		return err
	}
	s.workdir = spec.Workdir
	s.programName = jobspec.ProgramName(job, programPath)
	s.staged = s.newStagedJob(job)
	s.staged.run.Warm, s.broken = s.warm.prepare(ctx, s.guest, &s.image.Config, job, spec, &s.staged.run)
	return s.broken
}

// fitCell gives the fresh cell a job's limits. It first replaces a cell that cannot take the job.
func (s *sandbox) fitCell(ctx context.Context, spec *wire.Stage, limits api.Limits) error {
	conflicts := s.prestage.conflictsWith(spec)
	if conflicts {
		s.prestage.forget()
	}
	if conflicts || s.diskMB != limits.DiskMB {
		s.diskMB = limits.DiskMB
		// A job that is called off meanwhile must not leave the sandbox in doubt.
		resetCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), containerhost.CreateTimeout)
		defer cancel()
		if err := s.Reset(resetCtx); err != nil {
			return err
		}
	}
	s.broken = s.limiter.Apply(limits)
	return s.broken
}

func (s *sandbox) restoreSnapshot(ctx context.Context, snapshot *runner.File) error {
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

// writeFiles has the guest stage a job, unless the cell was staged in advance for just such a job.
func (s *sandbox) writeFiles(ctx context.Context, spec *wire.Stage, contents []runner.File) (programPath string, err error) {
	spec.Cell = s.cell
	s.freshAt = time.Time{}
	covered := s.prestage.consume(spec)
	if !covered || !s.guest.Connected() {
		programPath, err = s.guest.Stage(ctx, spec, contents)
	}
	if errors.Is(err, runner.ErrSandboxFailed) {
		s.broken = err
	}
	if err != nil {
		return "", err
	}
	s.prestage.learn(spec)
	return programPath, nil
}

func (s *sandbox) Restage(ctx context.Context, job *runner.Job) error {
	s.disks.keepFirstStep()
	s.diskMB = job.Limits.DiskMB
	if err := s.renew(ctx); err != nil {
		return err
	}
	s.broken = s.limiter.Apply(job.Limits)
	if s.broken != nil {
		return s.broken
	}
	s.disks.current().UseFor(job.Tenant)
	spec, contents := jobspec.Files(job, &s.image.Config)
	if len(contents) > 0 {
		spec.Cell = s.cell
		if _, err := s.guest.Stage(ctx, spec, contents); err != nil {
			return err
		}
	}
	s.staged = s.newStagedJob(job)
	s.staged.run.Warm = s.warm.canFork(&s.staged.run, spec.Files)
	return nil
}

func (s *sandbox) newStagedJob(job *runner.Job) *stagedJob {
	return &stagedJob{
		guest: s.guest, socket: s.host.Dir().Socket(s.id), dir: s.host.Dir().Path(), disk: s.disks.current().Disk,
		limiter: s.limiter, limits: job.Limits,
		run: wire.Run{
			ID:         api.NewID(),
			Argv:       job.Command(s.programName),
			Fallback:   job.Fallback,
			Env:        jobspec.Env(job, &s.image.Config),
			Timeout:    api.Seconds(job.Limits.TimeoutS),
			StackBytes: jobspec.StackBytes(job),
			Unified:    s.host.Cgroups().Unified(),
		},
	}
}

func (s *sandbox) Run(ctx context.Context, streams runner.Streams) (runner.Outcome, error) {
	job := s.staged
	if job == nil {
		return runner.Outcome{}, errors.New("no job is staged")
	}
	s.staged = nil
	gate, err := newGate()
	if err != nil {
		return runner.Outcome{}, err
	}
	defer gate.close()
	var outcome runner.Outcome
	exit, err := job.execute(ctx, streams, gate)
	if exit != nil {
		s.warm.noteExit(&job.run, exit)
		outcome, err = job.outcome(exit)
	}
	if err != nil {
		s.broken = fmt.Errorf("%w%s", err, s.guestLog())
	}
	return outcome, cmp.Or(s.broken, gate.refusal)
}

func (s *sandbox) Files() runner.Files {
	return guestfiles.New(guestfiles.Cell{Socket: s.host.Dir().Socket(s.id), Number: s.cell, Workdir: s.workdir, DiskMB: s.diskMB})
}

func (s *sandbox) Listen(ctx context.Context, port int) (net.Listener, error) {
	return s.guest.Listen(ctx, port)
}

func (s *sandbox) Keep(ctx context.Context, name string, base *runner.Job) (runner.Session, error) {
	defer s.release()
	if err := s.Stage(ctx, base); err != nil {
		return newSession(s.host, s.id, guestsession.Record{}, nil), err
	}
	session := newSession(s.host, s.id, guestsession.NewRecord(name, s.workdir, s.image, base), s.disks.current().Retain())
	if err := s.host.JobCgroup(s.id).EnableFreezer(); err != nil {
		return session, fmt.Errorf("sessions need the freezer cgroup controller: %w", err)
	}
	return session, session.Create(ctx)
}

func (s *sandbox) Destroy(ctx context.Context) error {
	s.release()
	return s.host.Remove(ctx, s.id)
}

// release closes all that this process holds of the sandbox.
func (s *sandbox) release() {
	s.guest.Close()
	if s.limiter != nil {
		s.limiter.Close()
	}
	if s.mountNamespace != nil {
		_ = s.mountNamespace.Close()
	}
	s.disks.close()
}
