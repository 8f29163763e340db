//go:build linux

package worker

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/telemetry"
)

// cannotStart answers a failure before the claim.
func (j *job) cannotStart(err error) {
	j.seat.yield()
	if final, ok := errors.AsType[hopeless](err); ok {
		j.report(results.Recording{}, func(ctx context.Context) (*queue.Record, error) {
			return j.ledger.Finish(ctx, j.hold, api.StatusError, queue.Result{Error: final.cause})
		})
		return
	}
	if j.starting.Err() != nil {
		j.giveBack(err)
		return
	}
	// A fault of this machine is not held against the job, or one bad worker
	// would turn a whole backlog into errors.
	if !j.seat.bound {
		if fault := j.health.diagnose(j.starting); fault != nil {
			j.giveBack(fault)
			return
		}
	}
	// Nor is one that has just passed. A failed load of an image is remembered for a while.
	if j.containerdStartedAfter(j.seat.admitted.Add(-failureMemory)) {
		retry.Sleep(j.starting, failureMemory/4)
		j.giveBack(err)
		return
	}
	cause, ok := errors.AsType[*api.Error](err)
	if !ok {
		cause = api.NewError(api.CodeSandboxFailed, "worker %s cannot prepare the job: %v", api.Quote(j.cfg.ID), err)
	}
	j.warn("a job could not start", cause)
	j.report(results.Recording{}, func(ctx context.Context) (*queue.Record, error) { return j.ledger.SetBack(ctx, j.hold, cause) })
}

// giveBack lets another worker have a job that has not started here.
func (j *job) giveBack(why error) {
	j.seat.yield()
	if errors.Is(why, queue.ErrNotHeld) {
		return
	}
	if j.starting.Err() == nil && !errors.Is(why, errTakenTooSoon) {
		j.warn("giving a job back", why)
	}
	j.report(results.Recording{}, func(ctx context.Context) (*queue.Record, error) { return j.ledger.Release(ctx, j.hold) })
}

// report lets go of the job, and publishes its result if that made it final.
func (j *job) report(recording results.Recording, letGo func(context.Context) (*queue.Record, error)) {
	var record *queue.Record
	err := j.insist(j.reporting, func(ctx context.Context) (err error) {
		record, err = letGo(ctx)
		return err
	})
	if err != nil {
		j.warn("could not report on a job", err)
		return
	}
	if !record.Status().Final() || record.Token() != j.hold.Token {
		return
	}
	// The ledger's word holds: it may have sealed the job without this output.
	info := record.Info()
	stdout, stderr := recording.Stdout.Start, recording.Stderr.Start
	stdout, stderr = stdout[:min(int64(len(stdout)), info.StdoutBytes)], stderr[:min(int64(len(stderr)), info.StderrBytes)]

	ctx, span := j.tracer.Start(j.traced(j.reporting), "publish", trace.WithSpanKind(trace.SpanKindProducer))
	whole := j.attachReport(record, &info)
	err = j.store.PublishOutcome(ctx, results.Outcome{Info: info, Stdout: stdout, Stderr: stderr, Abridged: !whole, Traceparent: telemetry.Traceparent(ctx)})
	telemetry.End(span, err)
	if err == nil { // else the outbox has it
		j.acks.add(j.hold.Ref)
	}
	j.span.SetAttributes(attribute.String("sandq.job.status", string(info.Status)))
	j.metrics.finished(ctx, &info)
	if info.Status == api.StatusLost {
		j.warn("lost a job", info.Error)
	}
	j.log.DebugContext(ctx, "job finished", "tenant", j.hold.Ref.Tenant, "job", info.ID, "status", info.Status, "run_ms", info.RunMS)
}

func (j *job) warn(message string, err error) {
	j.log.WarnContext(j.traced(j.reporting), message, "tenant", j.hold.Ref.Tenant, "job", j.hold.Ref.ID, "error", err)
}

// acks takes published results out of the outbox, many at a time. One that it
// fails to take out is merely published again.
type acks struct {
	ledger *queue.Ledger
	mu     sync.Mutex
	refs   []queue.Ref
}

func (a *acks) add(ref queue.Ref) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.refs = append(a.refs, ref)
}

func (a *acks) run(ctx context.Context) {
	for alive := true; alive; {
		alive = retry.Sleep(ctx, 200*time.Millisecond)
		a.mu.Lock()
		refs := a.refs
		a.refs = nil
		a.mu.Unlock()
		flushing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		_ = a.ledger.Published(flushing, refs)
		cancel()
	}
}
