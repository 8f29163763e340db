//go:build linux

// Package executor sees one job through a worker: take, prepare, claim, run and finish.
// It never starts a job without a granted claim.
package executor

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/telemetry"
)

// Ledger is what a worker asks of the record of jobs. Each call is safe to repeat.
type Ledger interface {
	Take(ctx context.Context, ticket queue.Ticket, incarnation, token string) (*queue.Record, []byte, error)
	Claim(context.Context, queue.Hold) (attempt int, _ error)
	TakeAndClaim(ctx context.Context, ticket queue.Ticket, incarnation, token string) (attempt int, _ error)
	Finish(context.Context, queue.Hold, api.Status, queue.Result) (*queue.Record, error)
	SetBack(context.Context, queue.Hold, *api.Error) (*queue.Record, error)
	Release(context.Context, queue.Hold) (*queue.Record, error)
	Postpone(context.Context, queue.Hold, time.Duration) error
}

// Executor runs any number of jobs at once.
type Executor struct {
	Ledger   Ledger
	Preparer *Preparer
	Finisher *Finisher
	Rejecter *Rejecter
	Tracer   trace.Tracer
}

// Execute returns once the worker has let go of the job.
func (e *Executor) Execute(job *Job) {
	defer job.close()

	take := startTake(e.Ledger, job)
	if take.job == nil {
		e.Rejecter.giveBack(job, take.wait())
		return
	}
	job.startSpan(e.Tracer, take.job.Head.Trace)

	ready, err := e.prepare(job, take.job.Spec)
	if takeErr := take.settle(err == nil); takeErr != nil {
		ready.close(false)
		e.Rejecter.giveBack(job, takeErr)
		return
	}
	if err != nil {
		e.Rejecter.cannotStart(job, err)
		return
	}
	gated := startAtGate(e.Tracer, job, ready)

	attempt, err := claim(e.Ledger, job)
	if err != nil {
		gated.abort(err)
		ready.close(false)
		e.Rejecter.giveBack(job, err)
		return
	}

	recorder := e.Finisher.record(job, attempt, ready.plan)
	ran := gated.run(recorder)
	e.Finisher.finish(job, ready, ran, recorder)
}

func (e *Executor) prepare(job *Job, encodedSpec []byte) (*readyJob, error) {
	ctx, span := e.Tracer.Start(job.traced(job.startCtx), "prepare")
	ready, err := e.Preparer.prepare(ctx, job, encodedSpec)
	telemetry.End(span, err)
	return ready, err
}

func warn(log *slog.Logger, job *Job, message string, err error) {
	log.WarnContext(job.traced(job.reportCtx), message, "tenant", job.Ref().Tenant, "job", job.Ref().ID, "error", err)
}
