//go:build linux

package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// plainState is what a sandbox has whose guest makes no cells. Each of its cells is a
// container of its own, or with the runtime process a folder. A job runs there as the
// only job of a session that ends with it.
type plainState struct {
	runtime string
	cell    *Session
	turn    *Turn
	// spent says that the cell has had a Stage, and based that a job's later step has begun.
	spent, based bool
}

func (s *Sandbox) checkPlain(ctx context.Context) error {
	if s.plain.spent {
		return errors.New("the sandbox has no fresh cell")
	}
	return s.plain.cell.Check(ctx)
}

func (s *Sandbox) resetPlain(ctx context.Context) error {
	if s.plain.spent || s.plain.cell == nil {
		return s.renewPlain(ctx, false)
	}
	return s.broken
}

// renewPlain replaces the cell. For a later step of a job, the new one starts with
// the files that the job's first cell had at its end.
func (s *Sandbox) renewPlain(ctx context.Context, laterStep bool) error {
	p := s.plain
	switch p.turn = nil; {
	case s.broken != nil:
	case p.runtime == api.RuntimeProcess:
		s.broken = s.renewFolder(ctx, laterStep)
	default:
		s.broken = s.renewContainer(ctx, laterStep)
	}
	p.spent, p.based = laterStep, laterStep
	return s.broken
}

// openPlain waits for the guest that has just been started.
func (s *Sandbox) openPlain(ctx context.Context) error {
	cell := s.runner.newSession(s.id)
	cell.passing, cell.file = true, sessionFile{Runtime: s.plain.runtime, Config: s.image.Config}
	cell.track()
	s.plain.cell = cell
	defer s.link.close()
	return s.awaitGuest(ctx)
}

func (s *Sandbox) stagePlain(ctx context.Context, job *runner.Job) error {
	if s.broken != nil {
		return s.broken
	}
	if job.Snapshot != nil {
		return lacks(s.plain.runtime, "snapshots").At("snapshot")
	}
	if s.diskMB != job.Limits.DiskMB && s.plain.runtime != api.RuntimeProcess {
		s.diskMB = job.Limits.DiskMB
		resetting, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*createTimeout)
		defer cancel()
		if err := s.renewPlain(resetting, false); err != nil {
			return err
		}
	}
	cell := s.plain.cell
	job, err := cell.localize(job)
	if err != nil {
		return err
	}
	s.plain.spent = true
	spec, contents := stageRequest(job, s.image)
	l, done := cell.link()
	defer done()
	reply, err := l.stage(ctx, spec, contents)
	if err != nil {
		return err
	}
	s.workdir, s.program = spec.Workdir, programName(job, reply.Program)
	return s.armPlain(ctx, job, spec)
}

func (s *Sandbox) restagePlain(ctx context.Context, job *runner.Job) error {
	s.diskMB = job.Limits.DiskMB
	if err := s.renewPlain(ctx, true); err != nil {
		return err
	}
	job, err := s.plain.cell.localize(job)
	if err != nil {
		return err
	}
	spec, _ := stageRequest(job, s.image)
	// This only names the user. If an earlier step has removed that, the start says so.
	l, done := s.plain.cell.link()
	defer done()
	if _, s.broken = l.call(ctx, wire.Request{Stage: &wire.Stage{User: spec.User, Workdir: "/", Cwd: "/"}}); s.broken != nil {
		return s.broken
	}
	return s.armPlain(ctx, job, spec)
}

func (s *Sandbox) armPlain(ctx context.Context, job *runner.Job, spec *wire.Stage) error {
	cell, limits := s.plain.cell, job.Limits
	s.broken = cell.limit(limits)
	if s.broken == nil && s.plain.runtime != api.RuntimeProcess {
		_, s.broken = cell.call(ctx, wire.SessionCall{Show: &wire.ShownLimits{
			MemoryBytes: limits.MemoryMB << 20, QuotaMicros: int64(limits.CPUs * cpuPeriodMicros), PeriodMicros: cpuPeriodMicros, PIDs: limits.PIDs,
		}})
	}
	if s.broken == nil {
		s.plain.turn = &Turn{session: cell, job: job, stage: spec, program: s.program}
	}
	return s.broken
}

// runPlain has no gate, so it asks for the permit first.
func (s *Sandbox) runPlain(ctx context.Context, streams runner.Streams) (runner.Outcome, error) {
	turn, cell := s.plain.turn, s.plain.cell
	if turn == nil {
		return runner.Outcome{}, errors.New("no job is staged")
	}
	s.plain.turn = nil
	if streams.Permit != nil {
		if err := streams.Permit(); err != nil {
			return runner.Outcome{}, err
		}
	}
	growth := cell.meterMemory()
	outcome, err := turn.Run(ctx, streams)
	outcome.PeakMemory = min(cmp.Or(growth(), outcome.PeakMemory), turn.job.Limits.MemoryMB<<20)
	if err == nil {
		killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), killGrace)
		defer cancel()
		// A container that will not answer has had its verdict, and is replaced like any other.
		if err = cell.groups.kill(killing, "", false); cell.file.Runtime != api.RuntimeProcess {
			err = nil
		}
	}
	if err != nil {
		s.broken = fmt.Errorf("%w%s", err, s.guestLog())
		return runner.Outcome{}, s.broken
	}
	return outcome, nil
}

func lacks(runtime, feature string) *api.Error {
	return api.NewError(api.CodeUnsupportedByRuntime, "the runtime %s does not support %s", api.Quote(runtime), feature)
}
