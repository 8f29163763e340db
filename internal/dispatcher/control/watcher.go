package control

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/dispatcher/joboutput"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/telemetry"
)

// ledgerPoll is how often a waiter asks the ledger, in case NATS dropped the result.
const ledgerPoll = time.Second

// jobWatcher waits for a job's result, or follows its output. NATS wakes it, and the ledger has the last word.
type jobWatcher struct {
	ledger    *queue.Ledger
	results   *results.Store
	output    *joboutput.Reader
	presenter *presenter
	tracer    trace.Tracer
	stopping  <-chan struct{}
}

// await returns a job once it is final, or as it stands when the view's wait ends. It calls
// change, unless that is nil, after it has subscribed, so that it cannot miss the result.
func (w *jobWatcher) await(ctx context.Context, caller *Caller, ref queue.Ref, view View, change func() (*queue.Record, error)) (*api.Job, error) {
	record, delivered, err := w.awaitFinal(ctx, caller, ref, view, change)
	if err != nil || delivered != nil {
		return delivered, explainJob(ref.ID, err)
	}
	if view.Output {
		fileBytes, err := w.fileBytes(ctx, caller, record, view)
		if err != nil {
			return nil, err
		}
		if err := caller.reply.Reserve(ctx, joboutput.StoredBytes(record)+fileBytes); err != nil {
			return nil, err
		}
	}
	return w.presenter.job(ctx, record, view.Output)
}

// fileBytes returns the view's FileBytes for a job. It reads the job's report for that, and keeps nothing of it.
func (w *jobWatcher) fileBytes(ctx context.Context, caller *Caller, record *queue.Record, view View) (int64, error) {
	if view.FileBytes == nil || !record.Status().Final() {
		return 0, nil
	}
	defer caller.reply.Release()
	if err := caller.reply.Reserve(ctx, record.Result.ReportBytes); err != nil {
		return 0, err
	}
	var info api.JobInfo
	err := w.output.AttachReport(ctx, record, &info)
	return view.FileBytes(info.Outputs), err
}

// awaitFinal returns the job's last record, or else the whole job if its result message has all that the view needs.
func (w *jobWatcher) awaitFinal(
	ctx context.Context, caller *Caller, ref queue.Ref, view View, change func() (*queue.Record, error),
) (record *queue.Record, delivered *api.Job, err error) {
	var published <-chan *bus.Message
	if view.Wait > 0 {
		watch := w.results.Watch(ref.Tenant, ref.ID, false)
		defer watch.Close()
		published = watch.Result
		if change == nil { // otherwise the write to Redis gives NATS that time
			watch.Confirm(ctx)
		}
	}
	if change != nil {
		record, err = change()
	} else {
		record, err = w.ledger.Jobs.Get(ctx, ref)
	}
	if err != nil {
		return nil, nil, err
	}
	deadline := time.Now().Add(view.Wait)
	for !record.Status().Final() && time.Until(deadline) > 0 {
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case <-w.stopping:
			deadline = time.Now()
		case <-time.After(min(ledgerPoll, time.Until(deadline))):
		case message := <-published:
			if job := w.fromMessage(ctx, caller, message, record, view); job != nil {
				return nil, job, nil
			}
		}
		// The job was accepted, so an outage of Redis must not turn the reply into an error.
		if latest, err := w.ledger.Jobs.Get(ctx, ref); err == nil {
			record = latest
		}
	}
	return record, nil, nil
}

// fromMessage returns the job if its result message has just what the view needs, and there is memory for it now.
func (w *jobWatcher) fromMessage(ctx context.Context, caller *Caller, message *bus.Message, record *queue.Record, view View) *api.Job {
	if !view.Output || !caller.reply.TryReserve(int64(len(message.Data))) {
		return nil
	}
	result, traceparent, err := results.DecodeResult(message)
	// The time of creation tells the job from an earlier one with its id.
	usable := err == nil && result.OutputComplete && result.CreatedAt.Equal(record.CreatedAt())
	if usable && view.FileBytes != nil {
		usable = caller.reply.TryReserve(view.FileBytes(result.Outputs))
	}
	if !usable {
		caller.reply.Release()
		return nil
	}
	_, span := w.tracer.Start(telemetry.Continue(ctx, traceparent), "deliver", trace.WithSpanKind(trace.SpanKindConsumer))
	defer span.End()
	job := &api.Job{JobInfo: result.JobInfo}
	job.SetOutput(result.Stdout, result.Stderr)
	return job
}

// Follower gets a job's output.
type Follower interface {
	// Output gets each chunk, and the position after it.
	Output(api.OutputEvent, joboutput.Position) error
	// CaughtUp is called when the job is known to exist and nothing more is stored yet.
	CaughtUp() error
}

// follow is woken by live messages, but passes on only what it reads from storage. So a slow
// or late follower misses nothing, and has one chunk in memory at most.
func (w *jobWatcher) follow(ctx context.Context, caller *Caller, ref queue.Ref, from joboutput.Position, follower Follower) (*api.JobInfo, error) {
	watch := w.results.Watch(ref.Tenant, ref.ID, true)
	defer watch.Close()
	watch.Confirm(ctx)
	cursor := w.output.Cursor(from)
	defer cursor.Close()
	for {
		record, err := w.ledger.Jobs.Get(ctx, ref)
		if err != nil {
			return nil, err
		}
		if record.Status().Final() {
			return w.followToEnd(ctx, caller, record, cursor, follower)
		}
		if record.Status() == api.StatusRunning {
			err := passStored(ctx, caller, record, cursor, follower)
			// During an outage of NATS the result may still come, by the ledger.
			if err != nil && !errors.Is(err, bus.ErrUnavailable) {
				return nil, err
			}
		}
		if err := follower.CaughtUp(); err != nil {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-w.stopping:
			return nil, api.NewError(api.CodeUnavailable, "this dispatcher is stopping").RetryAfter(time.Second)
		case <-watch.Changed:
		case <-time.After(ledgerPoll):
		}
	}
}

func (w *jobWatcher) followToEnd(ctx context.Context, caller *Caller, final *queue.Record, cursor *joboutput.Cursor, follower Follower) (*api.JobInfo, error) {
	if err := passStored(ctx, caller, final, cursor, follower); err != nil {
		return nil, err
	}
	info := final.Info()
	info.OutputLost = info.OutputLost || cursor.Lost()
	if err := caller.reply.Reserve(ctx, final.Result.ReportBytes); err != nil {
		return nil, err
	}
	return &info, w.output.AttachReport(ctx, final, &info)
}

// passStored gives a follower all that is stored of a job's output after the cursor.
func passStored(ctx context.Context, caller *Caller, record *queue.Record, cursor *joboutput.Cursor, follower Follower) error {
	defer caller.reply.Release()
	cursor.Update(record)
	for first := true; ; first = false {
		if first || !cursor.KeepsBuffers() {
			caller.reply.Release()
			if err := caller.reply.Reserve(ctx, cursor.MaxNextBytes()); err != nil {
				return err
			}
		}
		chunk, err := cursor.Next(ctx)
		if chunk == nil {
			return err
		}
		event := api.OutputEvent{Attempt: cursor.Position().Attempt, Stream: chunk.Stream, Offset: chunk.Offset}
		event.SetData(chunk.Data)
		if err := follower.Output(event, cursor.Position()); err != nil {
			return err
		}
	}
}
