//go:build linux

package executor

import (
	"cmp"
	"context"
	"io"
	"log/slog"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/session/liveapi"
	"github.com/sandq/sandq/internal/worker/inputs"
	"github.com/sandq/sandq/internal/worker/slots"
)

// Handover passes running background jobs from a worker's process to its next.
type Handover struct {
	Ledger   Ledger
	Sessions *SessionStager
	// GetJob reads a job from the ledger, and ResumeRecorder is [results.Store.Resume].
	GetJob         func(context.Context, queue.Ref) (*queue.Record, error)
	ResumeRecorder func(results.Suspended) Recorder
	Log            *slog.Logger
}

// detachedState is what the next process needs to finish a job. It is stored on the worker's disk.
type detachedState struct {
	V int `json:"v"`
	// Spec has only what matters once the program has started.
	Spec     queue.Spec        `json:"spec"`
	Report   api.Report        `json:"report"`
	Recorder results.Suspended `json:"recorder"`
	Screen   liveapi.Screen    `json:"screen"`
}

// Detached is a job that an earlier process has left running.
type Detached struct {
	state detachedState
	run   func(context.Context, runner.Streams) (runner.Outcome, error)
}

// detach leaves a job to the next process. If that fails, the ledger finds the job lost, and the next process kills it.
func (h *Handover) detach(job *Job, ready *readyJob, report api.Report, recorder Recorder, detached *runner.DetachedError) {
	defer ready.close(false)
	spec := ready.plan.Spec
	state := detachedState{V: queue.FormatVersion, Report: report, Spec: queue.Spec{
		Session: spec.Session, Background: true, Terminal: spec.Terminal, MergeStderr: spec.MergeStderr, Outputs: spec.Outputs, Paths: spec.Paths,
	}}
	if spec.Stdin != nil {
		state.Spec.Stdin = new(queue.Content)
	}
	if live, found := h.Sessions.LiveJob(job.Ref()); found {
		state.Screen = live.Screen()
	}
	var err error
	state.Recorder, err = recorder.Suspend()
	if err == nil {
		err = detached.Save(codec.MustMarshal(state))
	}
	if err == nil {
		err = job.askLedger(job.deliverCtx, func(ctx context.Context) error { return h.Ledger.Detach(ctx, job.hold, job.incarnation) })
	}
	if err != nil {
		warn(h.Log, job, "could not leave a background job to the next process", err)
	}
}

// NewDetachedJob is NewJob for a job that an earlier process has left running. It must be resumed.
func NewDetachedJob(found runner.DetachedJob, incarnation string, reservation *slots.Reservation, lifetime Lifetime) (*Job, *Detached, error) {
	detached := &Detached{run: found.Run}
	state := &detached.state
	if err := cmp.Or(codec.Unmarshal(found.State, state), codec.CheckVersion("a background job", state.V, queue.FormatVersion)); err != nil {
		detached.kill()
		return nil, nil, err
	}
	attempt := state.Recorder.Attempt
	job := NewJob(queue.Ticket{Ref: queue.Ref{Tenant: attempt.Tenant, ID: attempt.ID}}, incarnation, reservation, lifetime)
	job.hold.Token = attempt.Token
	job.taken.Store(true)
	return job, detached, nil
}

func (d *Detached) kill() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_, _ = d.run(ended, runner.Streams{Stdout: io.Discard, Stderr: io.Discard}) // nobody wants its outcome
}

// resume returns when the job has ended, or has been detached again. It returns no readyJob if the job is no
// longer this worker's, or its session no longer here.
func (h *Handover) resume(job *Job, detached *Detached) (*readyJob, finishedRun, Recorder) {
	state := &detached.state
	kept, leave, err := h.rejoin(job, state.Spec.Session)
	if err != nil {
		warn(h.Log, job, "a background job did not outlive the restart", err)
		detached.kill()
		return nil, finishedRun{}, nil
	}
	plan := judge.Plan{Tenant: job.Ref().Tenant, Spec: &state.Spec}
	c := h.Sessions.join(job, kept, plan, leave)
	c.live.RestoreScreen(state.Screen)
	recorder := h.ResumeRecorder(state.Recorder)

	outcome, err := detached.run(job.runCtx, c.connect(runner.Streams{Stdout: recorder.Stdout(), Stderr: recorder.Stderr()}))
	result, err := c.noteEnd(judge.Result{Outcome: outcome, Report: state.Report}, err)
	return &readyJob{plan: plan, inputs: new(inputs.Set), cell: c}, finishedRun{Result: result, failure: err, killedBy: context.Cause(job.runCtx)}, recorder
}

func (h *Handover) rejoin(job *Job, sessionID string) (_ *session.Kept, leave func(), err error) {
	var record *queue.Record
	err = job.askLedger(job.workerCtx, func(ctx context.Context) (err error) {
		record, err = h.GetJob(ctx, job.Ref())
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	if record.Status() != api.StatusRunning || record.Token() != job.Token() {
		return nil, nil, queue.ErrNotHeld
	}
	kept, err := h.Sessions.Sessions.Get(job.workerCtx, queue.Ref{Tenant: job.Ref().Tenant, ID: sessionID})
	if err == nil {
		leave, err = kept.Rejoin(job.workerCtx)
	}
	return kept, leave, err
}
