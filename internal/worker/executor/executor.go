//go:build linux

// Package executor sees one job through a worker: take, prepare, claim, run and finish.
// It never starts a job without a granted claim.
package executor

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/telemetry"
)

// Ledger is what a worker asks of the record of jobs. Each call is safe to repeat.
type Ledger interface {
	Take(ctx context.Context, ticket queue.Ticket, incarnation, token string) (*queue.Record, []byte, error)
	Claim(ctx context.Context, hold queue.Hold, slots int) (attempt int, _ error)
	TakeAndClaim(ctx context.Context, ticket queue.Ticket, incarnation, token string, slots int) (attempt int, _ error)
	Finish(context.Context, queue.Hold, api.Status, queue.Result) (*queue.Record, error)
	// These three give an unclaimed job back. SetBack uses up one of its tries, Release
	// does not, and Postpone also lets other jobs go first.
	SetBack(context.Context, queue.Hold, *api.Error) (*queue.Record, error)
	Release(context.Context, queue.Hold) (*queue.Record, error)
	Postpone(ctx context.Context, hold queue.Hold, pause, idle time.Duration) error
	Detach(ctx context.Context, hold queue.Hold, incarnation string) error
	ShouldMove(ctx context.Context, hold queue.Hold, slots int, memoryMB int64, waited time.Duration) (bool, error)
}

// Executor runs any number of jobs at once.
type Executor struct {
	Ledger   Ledger
	Preparer *Preparer
	Finisher *Finisher
	Rejecter *Rejecter
	Handover *Handover
	Tracer   trace.Tracer
}

// Execute returns once the worker has let go of the job.
func (e *Executor) Execute(job *Job) {
	defer job.close()

	// The take makes this worker the job's holder. It is usually put off, and done with the claim.
	take := startTake(e.Ledger, job)
	if take.failed() {
		e.Rejecter.giveBack(job, take.wait())
		return
	}
	job.startSpan(e.Tracer, take.job.Head.Trace)

	ready, err := e.prepare(job, take.job.Spec)
	if takeErr := take.settle(err == nil); takeErr != nil {
		ready.release()
		e.Rejecter.giveBack(job, takeErr)
		return
	}
	if err != nil {
		e.Rejecter.cannotStart(job, err)
		return
	}
	// The job's first process is forked now, and cannot exec until gated.run.
	gated := startAtGate(e.Tracer, job, ready)

	attempt, err := claim(e.Ledger, job)
	if err != nil {
		gated.abort(err)
		ready.release()
		e.Rejecter.giveBack(job, err)
		return
	}

	recorder := e.Finisher.record(job, attempt, ready.plan)
	ran := gated.run(recorder)
	e.conclude(job, ready, ran, recorder)
}

// conclude finishes a job that has run, unless it is a background job that runs on without this process.
func (e *Executor) conclude(job *Job, ready *readyJob, ran finishedRun, recorder Recorder) {
	if detached, is := errors.AsType[*runner.DetachedError](ran.failure); is {
		e.Handover.detach(job, ready, ran.Report, recorder, detached)
	} else {
		e.Finisher.finish(job, ready, ran, recorder)
	}
}

// Resume is Execute for a background job that an earlier process has left running.
func (e *Executor) Resume(job *Job, detached *Detached) {
	defer job.close()
	if ready, ran, recorder := e.Handover.resume(job, detached); ready != nil {
		e.conclude(job, ready, ran, recorder)
	}
}

func (e *Executor) prepare(job *Job, encodedSpec []byte) (*readyJob, error) {
	ctx, span := e.Tracer.Start(job.traced(job.startCtx), "prepare")
	ready, err := e.Preparer.prepare(ctx, job, encodedSpec)
	telemetry.End(span, err)
	return ready, err
}

func warn(log *slog.Logger, job *Job, message string, err error) {
	log.WarnContext(job.traced(job.deliverCtx), message, "tenant", job.Ref().Tenant, "job", job.Ref().ID, "error", err)
}
