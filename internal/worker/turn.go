//go:build linux

package worker

import (
	"context"
	"errors"
	"io"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/session/liveapi"
)

// turn is a job's stay in its session.
type turn struct {
	runner.SessionJob
	session *session.Kept
	live    *liveapi.Job
	// started lets the session's next job in.
	started func()
	undo    []func()
}

// enter stages a job in its session.
func (j *job) enter(ctx context.Context, ready *readyJob) error {
	kept, started, done, err := j.sessions.Enter(ctx, queue.Ref{Tenant: j.hold.Ref.Tenant, ID: ready.spec.Session})
	if over, ok := errors.AsType[*api.Error](err); ok {
		return hopeless{over}
	}
	if err != nil {
		return err
	}
	t := &turn{session: kept, started: started, live: liveapi.NewJob(ready.spec.Terminal != nil)}
	stop := kept.OnEnd(func(why error) {
		j.interrupt(why)
		j.abandon()
	})
	j.live.Store(j.hold.Ref, t.live)
	t.undo = []func(){t.live.End, func() { j.live.CompareAndDelete(j.hold.Ref, t.live); stop() }, done}
	ready.turn, ready.imageDigest = t, kept.Cell().ImageDigest()
	if !ready.fed() {
		_ = t.live.Stdin().Close()
	}
	command, err := ready.firstInSession()
	if err == nil {
		t.SessionJob, err = kept.Cell().Stage(ctx, command)
	}
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return hopeless{refusal}
	}
	if err != nil {
		started()
		if over := kept.Verify(j.reporting); over != nil {
			return hopeless{over}
		}
	}
	return err
}

// fed reports whether the job's stdin comes from callers while it runs.
func (r *readyJob) fed() bool { return r.spec.Background && r.spec.Stdin == nil }

// firstInSession is first, but gives code to the session's interpreter if its language has one.
func (r *readyJob) firstInSession() (*runner.Job, error) {
	job, language := r.first(), r.language()
	if len(language.Interpreter) == 0 || r.spec.Background {
		return job, nil
	}
	code, err := r.inputs.read(r.spec.Code)
	job.Program, job.Python = nil, &runner.Python{Interpreter: language.Interpreter, Code: code}
	return job, err
}

// connect joins the streams of a step to the job's callers. Only the program
// itself, and not its build, is fed and signalled.
func (t *turn) connect(streams *runner.Streams, isProgram, fed bool) {
	streams.Started = func(p runner.Process) {
		if t.started(); isProgram {
			t.live.Started(p)
		}
	}
	if isProgram && fed {
		streams.Feed, streams.Stdout = t.live.Stdin(), io.MultiWriter(streams.Stdout, t.live.Output())
	}
}

// explain returns why a job's outcome is unknown: the session's end, if it is over.
func (t *turn) explain(ctx context.Context, failure error) error {
	t.started()
	if over := t.session.Verify(ctx); over != nil {
		return over
	}
	return failure
}

func (t *turn) close() {
	if t.SessionJob != nil {
		t.Close()
	}
	for _, undo := range t.undo {
		undo()
	}
}
