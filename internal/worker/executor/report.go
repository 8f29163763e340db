//go:build linux

package executor

import (
	"context"
	"log/slog"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/telemetry"
)

// Reporter tells the ledger that the worker lets go of a job, and publishes the result if that made it final.
type Reporter struct {
	Publish func(context.Context, results.Outcome) error
	// Published takes a result out of the ledger's outbox. A dispatcher publishes any that stays there.
	Published func(queue.Ref)
	// Count adds a final job to the worker's metrics.
	Count  func(context.Context, *api.JobInfo)
	Tracer trace.Tracer
	Log    *slog.Logger
}

// details are the parts of a result that the ledger only names.
type details struct {
	output results.Recording
	report api.Report
}

// letGo makes the call that ends the worker's hold on the job.
func (r *Reporter) letGo(job *Job, have details, call func(context.Context) (*queue.Record, error)) {
	var record *queue.Record
	err := job.askLedger(job.reportCtx, func(ctx context.Context) (err error) {
		record, err = call(ctx)
		return err
	})
	if err != nil {
		warn(r.Log, job, "could not report on a job", err)
		return
	}
	if record.Status().Final() && record.Token() == job.Token() {
		r.publish(job, outcomeOf(record, have))
	}
}

// outcomeOf follows the record, since the ledger may have ended the job without this worker's output.
func outcomeOf(record *queue.Record, have details) results.Outcome {
	info := record.Info()
	abridged := record.Result.ReportBytes > results.MaxMessageOutput
	if record.Result.Report != nil && !abridged {
		info.SetReport(have.report)
	}
	sealed := func(kept results.Recorded, size int64) []byte { return kept.Start[:min(int64(len(kept.Start)), size)] }
	return results.Outcome{
		Info: info, Abridged: abridged,
		Stdout: sealed(have.output.Stdout, info.StdoutBytes), Stderr: sealed(have.output.Stderr, info.StderrBytes),
	}
}

func (r *Reporter) publish(job *Job, outcome results.Outcome) {
	ctx, span := r.Tracer.Start(job.traced(job.reportCtx), "publish", trace.WithSpanKind(trace.SpanKindProducer))
	outcome.Traceparent = telemetry.Traceparent(ctx)
	err := r.Publish(ctx, outcome)
	telemetry.End(span, err)
	if err == nil {
		r.Published(job.Ref())
	}

	info := &outcome.Info
	job.span.SetAttributes(attribute.String("sandq.job.status", string(info.Status)))
	r.Count(ctx, info)
	if info.Status == api.StatusLost {
		warn(r.Log, job, "lost a job", info.Error)
	}
	r.Log.DebugContext(ctx, "job finished", "tenant", job.Ref().Tenant, "job", info.ID, "status", info.Status, "run_ms", info.RunMS)
}
