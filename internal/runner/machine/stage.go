//go:build linux

package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// stagedJob is a job that only needs starting.
type stagedJob struct {
	run    wire.Run
	limits api.Limits
}

// Stage writes the job's files into the fresh cell and sets its limits. Nothing
// runs yet. An *api.Error means that the job cannot start in any sandbox.
func (s *Sandbox) Stage(ctx context.Context, job *runner.Job) error {
	if s.plain != nil {
		return s.stagePlain(ctx, job)
	}
	err := s.stage(ctx, job)
	if !connectionBroke(err) || ctx.Err() != nil {
		return err
	}
	// Some files may have been written, so a second try needs a new cell.
	if err := s.Reset(ctx); err != nil {
		return err
	}
	return s.stage(ctx, job)
}

func connectionBroke(err error) bool {
	return errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func (s *Sandbox) stage(ctx context.Context, job *runner.Job) error {
	if s.broken != nil {
		return s.broken
	}
	// A cell that was staged in advance has sandq's own working folder, which any
	// other job that has that folder takes over.
	_, ownWorkdir := jobWorkdir(job, s.image)
	unsuited := s.prestaged && (!ownWorkdir || job.Snapshot != nil)
	if unsuited {
		s.likely = nil
	}
	if s.diskMB != job.Limits.DiskMB || unsuited {
		s.diskMB = job.Limits.DiskMB
		// A job that is called off meanwhile must not leave the sandbox in doubt.
		resetting, cancel := context.WithTimeout(context.WithoutCancel(ctx), createTimeout)
		defer cancel()
		if err := s.Reset(resetting); err != nil {
			return err
		}
	}
	if s.broken = s.limits.apply(job.Limits); s.broken != nil {
		return s.broken
	}
	if err := s.restore(ctx, job.Snapshot); err != nil {
		return err
	}
	spec, contents := stageRequest(job, s.image)
	mustAsk := s.link.conn == nil || !s.link.conn.Quiet()
	spec.Cell, spec.Restored, s.freshAt = s.cell, job.Snapshot != nil, time.Time{}
	plain := len(contents) == 0 && !spec.Restored && spec.OwnWorkdir && spec.Cwd == spec.Workdir
	var reply wire.Reply
	var err error
	if !plain || !s.prestaged || s.likely.User != spec.User || mustAsk {
		reply, err = s.link.stage(ctx, spec, contents)
	}
	if s.prestaged = false; errors.Is(err, runner.ErrSandboxFailed) {
		s.broken = err
	}
	if err != nil {
		return err
	}
	if plain || s.likely == nil && !spec.Restored && spec.OwnWorkdir {
		s.likely = &wire.Stage{User: spec.User, Workdir: spec.Workdir, OwnWorkdir: true, Cwd: spec.Workdir}
	}
	s.workdir, s.program = spec.Workdir, programName(job, reply.Program)
	s.arm(job)
	return s.warmUp(ctx, job, spec)
}

func (s *Sandbox) restore(ctx context.Context, snapshot *runner.File) error {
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

func (l *link) stage(ctx context.Context, spec *wire.Stage, contents []runner.File) (wire.Reply, error) {
	reply, err := l.exchange(ctx, func(conn *wire.Conn) error {
		if err := conn.Send(wire.Request{Stage: spec}); err != nil {
			return err
		}
		return sendContents(ctx, conn, contents)
	})
	if err == nil && reply.Refusal != nil {
		err = refusalError(reply.Refusal)
	}
	return reply, err
}

// Restage sets up another step of the staged job, in a fresh cell that has the
// files which the job's first cell had at its end. Only the job's command,
// variables and limits count. After an error the sandbox is good only for Destroy.
func (s *Sandbox) Restage(ctx context.Context, job *runner.Job) error {
	if s.plain != nil {
		return s.restagePlain(ctx, job)
	}
	s.base, s.diskMB = cmp.Or(s.base, s.disks[len(s.disks)-1]), job.Limits.DiskMB
	if s.renew(ctx) == nil {
		s.broken = s.limits.apply(job.Limits)
		s.arm(job)
		s.staged.run.Warm = s.warmth.suits(&s.staged.run)
	}
	return s.broken
}

func (s *Sandbox) arm(job *runner.Job) {
	s.staged = &stagedJob{limits: job.Limits, run: wire.Run{
		ID:         api.NewID(),
		Argv:       job.Command(s.program),
		Fallback:   job.Fallback,
		Env:        environment(job, s.image),
		Timeout:    api.Seconds(job.Limits.TimeoutS),
		StackBytes: stackBytes(job),
		Unified:    s.runner.cgroups.unified,
	}}
}

// stageRequest returns the request, and the files whose content follows it.
func stageRequest(job *runner.Job, image *runner.Image) (*wire.Stage, []runner.File) {
	spec := &wire.Stage{User: jobUser(job, image)}
	spec.Workdir, spec.OwnWorkdir = jobWorkdir(job, image)
	spec.Cwd = resolve(spec.Workdir, job.Cwd)
	spec.Rules = job.Paths.In(spec.Workdir)
	contents := make([]runner.File, 0, len(job.Files)+1)
	for _, file := range job.Files {
		spec.Files = append(spec.Files, wire.File{Path: resolve(spec.Workdir, file.Path), Mode: file.Mode, Size: file.Size})
		contents = append(contents, file)
	}
	if p := job.Program; p != nil {
		spec.Program = &wire.File{Path: resolve(spec.Cwd, p.Path), Mode: p.Mode, Size: p.Size}
		contents = append(contents, *p)
	}
	return spec, contents
}

func sendContents(ctx context.Context, w io.Writer, files []runner.File) error {
	for _, file := range files {
		content, err := file.Open(ctx)
		if err != nil {
			return err
		}
		_, err = io.CopyN(w, content, file.Size)
		if err := errors.Join(err, content.Close()); err != nil {
			return fmt.Errorf("send %s: %w", api.Quote(file.Path), err)
		}
	}
	return nil
}

func refusalError(r *wire.Refusal) *api.Error {
	if r.Rule != "" {
		return pathDenied(r.Name, r.Rule, r.Reason).At("files")
	}
	name := api.Quote(r.Name)
	switch r.Subject {
	case wire.SubjectUser:
		return api.NewError(api.CodeUnknownUser, "cannot run as %s: %.200s", name, r.Reason).At("user")
	case wire.SubjectCwd:
		return api.NewError(api.CodeCwdNotFound, "cannot start in the folder %s: %.200s", name, r.Reason).At("cwd")
	default:
		return api.NewError(api.CodeFileNotWritten, "cannot write %s: %.200s", name, r.Reason).At("files")
	}
}
