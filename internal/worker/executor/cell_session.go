//go:build linux

package executor

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/session/liveapi"
)

// SessionStager stages jobs in their sessions, and lets callers find them there.
type SessionStager struct {
	Sessions *session.Keeper
	// live has a *liveapi.Job for the queue.Ref of each job that is in a session now.
	live sync.Map
}

// LiveJob returns the way to a job's stdin, signals and terminal.
func (s *SessionStager) LiveJob(ref queue.Ref) (_ *liveapi.Job, found bool) {
	value, _ := s.live.Load(ref)
	job, found := value.(*liveapi.Job)
	return job, found
}

// join lets callers find a job that has entered its session. The cell's leave undoes that, and calls leaveSession.
func (s *SessionStager) join(job *Job, kept *session.Kept, plan judge.Plan, leaveSession func()) *sessionCell {
	c := &sessionCell{job: job, session: kept, plan: plan, letNextIn: func() {}, live: liveapi.NewJob(plan.Spec.Terminal != nil)}
	stopWatching := kept.OnEnd(func(why error) {
		job.kill(why)
		job.Abandon()
	})
	s.live.Store(job.Ref(), c.live)
	c.leave = func() {
		c.live.End()
		s.live.CompareAndDelete(job.Ref(), c.live)
		stopWatching()
		leaveSession()
	}
	if !c.fedByCallers() {
		_ = c.live.Stdin().Close()
	}
	return c
}

func (s *SessionStager) stage(ctx context.Context, job *Job, plan judge.Plan) (cell, error) {
	kept, err := s.Sessions.Get(ctx, queue.Ref{Tenant: job.Ref().Tenant, ID: plan.Spec.Session})
	if err != nil {
		return nil, permanentIfRefusal(err)
	}
	letNextIn, leave, err := kept.Enter(ctx, plan.Spec.Background)
	if err != nil {
		return nil, permanentIfRefusal(err)
	}
	c := s.join(job, kept, plan, leave)
	c.letNextIn = letNextIn

	step, err := plan.FirstStepInSession()
	if err == nil {
		c.staged, err = kept.Cell().Stage(ctx, step)
	}
	if err == nil {
		return c, nil
	}
	defer c.leave()
	if _, refused := errors.AsType[*api.Error](err); !refused {
		err = c.explain(job.deliverCtx, err)
	}
	return nil, permanentIfRefusal(err)
}

// errSessionLeft means that a job is to start wherever its session is next.
var errSessionLeft = errors.New("the session has hibernated, or its worker is stopping")

func permanentIfRefusal(err error) error {
	refusal, isRefusal := errors.AsType[*api.Error](err)
	switch {
	case !isRefusal:
		return err
	case refusal.Code == api.CodeWorkerUnreachable || refusal.Code == api.CodeSessionHibernated:
		return errSessionLeft
	}
	return permanentError{refusal}
}

// sessionCell is a job's stay in its session.
type sessionCell struct {
	session *session.Kept
	plan    judge.Plan
	staged  runner.SessionJob
	live    *liveapi.Job
	job     *Job
	// letNextIn allows the session's next job to be staged.
	letNextIn, leave func()
}

// run makes no process before the permit, because a session has no gate.
func (c *sessionCell) run(ctx context.Context, permit func() error, stdout, stderr io.Writer) (judge.Result, error) {
	if err := permit(); err != nil {
		return judge.Result{}, err
	}
	return c.noteEnd(judge.Run(ctx, c.plan, c, nil, stdout, stderr))
}

func (c *sessionCell) noteEnd(result judge.Result, err error) (judge.Result, error) {
	if _, detached := errors.AsType[*runner.DetachedError](err); detached {
		return result, err
	}
	if err != nil {
		return result, c.explain(c.job.workerCtx, err)
	}
	c.live.Exited(result.Outcome.ExitCode)
	return result, nil
}

// explain returns the session's end in place of a failure, if the session is over.
func (c *sessionCell) explain(ctx context.Context, failure error) error {
	c.letNextIn()
	if over := c.session.Verify(ctx); over != nil {
		return over
	}
	return failure
}

// fedByCallers reports whether the job's stdin arrives while it runs.
func (c *sessionCell) fedByCallers() bool { return c.plan.Spec.Background && c.plan.Spec.Stdin == nil }

// Restage is part of judge.Cell.
func (c *sessionCell) Restage(ctx context.Context, step *runner.Job) error {
	return c.staged.Restage(ctx, step)
}

// RunBuild is part of judge.Cell. Callers can neither feed nor signal a build.
func (c *sessionCell) RunBuild(ctx context.Context, streams runner.Streams) (runner.Outcome, error) {
	streams.Started = func(runner.Process) { c.letNextIn() }
	return c.staged.Run(ctx, streams)
}

// RunProgram is part of judge.Cell.
func (c *sessionCell) RunProgram(ctx context.Context, streams runner.Streams) (runner.Outcome, error) {
	return c.staged.Run(ctx, c.connect(streams))
}

// connect joins the program's streams with the callers who feed it or attach to it.
func (c *sessionCell) connect(streams runner.Streams) runner.Streams {
	streams.Started = func(p runner.Process) {
		c.letNextIn()
		c.live.Started(p)
		c.job.inBackground.Store(c.plan.Spec.Background)
	}
	if c.plan.Spec.Background && c.plan.Spec.Tests == nil { // the next process could not judge tests
		streams.Detach = c.job.detach
	}
	if c.fedByCallers() {
		streams.Feed, streams.Stdout = c.live.Stdin(), io.MultiWriter(streams.Stdout, c.live.Output())
	}
	return streams
}

// Files is part of judge.Cell.
func (c *sessionCell) Files() runner.Files { return c.session.Cell().Files() }

func (c *sessionCell) imageDigest() string { return c.session.Cell().ImageDigest() }

func (c *sessionCell) close(bool) {
	if c.staged != nil { // a job that was resumed has none
		c.staged.Close()
	}
	c.leave()
}
