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

// Deliverer tells the ledger that the worker lets go of a job, and publishes the result if that made it final.
type Deliverer struct {
	Publish func(context.Context, results.Outcome) error
	// RemoveFromOutbox takes a result out of the ledger's outbox. A dispatcher publishes any that stays there.
	RemoveFromOutbox func(queue.Ref)
	// Count adds a final job to the worker's metrics.
	Count  func(context.Context, *api.JobInfo)
	Tracer trace.Tracer
	Log    *slog.Logger
}

// details are the parts of a result that the ledger does not store itself.
type details struct {
	output results.Recording
	report api.Report
}

// letGo makes the call that ends the worker's hold on the job.
func (d *Deliverer) letGo(job *Job, local details, call func(context.Context) (*queue.Record, error)) {
	var record *queue.Record
	err := job.askLedger(job.deliverCtx, func(ctx context.Context) (err error) {
		record, err = call(ctx)
		return err
	})
	if err != nil {
		warn(d.Log, job, "could not report on a job", err)
		return
	}
	if record.Status().Final() && record.Token() == job.Token() {
		d.publish(job, outcomeOf(record, local))
	}
}

// outcomeOf trusts the record over local, since the ledger may have ended the job without this worker's output.
func outcomeOf(record *queue.Record, local details) results.Outcome {
	info := record.Info()
	abridged := record.Result.ReportBytes > results.MaxMessageOutput
	if record.Result.ReportBytes > 0 && !abridged {
		info.SetReport(local.report)
	}
	sealed := func(kept results.Recorded, size int64) []byte { return kept.Start[:min(int64(len(kept.Start)), size)] }
	return results.Outcome{
		Tenant: record.Ref.Tenant, Info: info, Abridged: abridged,
		Stdout: sealed(local.output.Stdout, info.StdoutBytes), Stderr: sealed(local.output.Stderr, info.StderrBytes),
	}
}

func (d *Deliverer) publish(job *Job, outcome results.Outcome) {
	ctx, span := d.Tracer.Start(job.traced(job.deliverCtx), "publish", trace.WithSpanKind(trace.SpanKindProducer))
	outcome.Traceparent = telemetry.Traceparent(ctx)
	err := d.Publish(ctx, outcome)
	telemetry.End(span, err)
	if err == nil {
		d.RemoveFromOutbox(job.Ref())
	}

	info := &outcome.Info
	job.span.SetAttributes(attribute.String("sandq.job.status", string(info.Status)))
	d.Count(ctx, info)
	if info.Status == api.StatusLost {
		warn(d.Log, job, "lost a job", info.Error)
	}
	d.Log.DebugContext(ctx, "job finished", "tenant", job.Ref().Tenant, "job", info.ID, "status", info.Status, "run_ms", info.RunMS)
}
