//go:build linux

package executor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"reflect"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/retry"
)

const (
	// storeTimeout is how long a job that has ended waits for NATS to take its output and files.
	storeTimeout = 3 * time.Minute
	// stoppingStoreTimeout replaces it on a worker that is stopping.
	stoppingStoreTimeout = DeliveryTimeout / 3
	// maxInlineReport is the largest report that goes into the ledger instead of a blob.
	maxInlineReport = 512
)

// Recorder takes the output of a job. Its methods are those of [results.Recorder].
type Recorder interface {
	Stdout() io.Writer
	Stderr() io.Writer
	Close(context.Context) results.Recording
}

// Finisher stores what a job has left, and gives the ledger its result.
type Finisher struct {
	WorkerID string
	// Dir has the files that wait to be stored.
	Dir       string
	Ledger    Ledger
	Record    func(attempt results.Attempt, limit int64, keep api.Keep) Recorder
	PutBlob   func(ctx context.Context, tenant, digest string, content io.Reader) (size int64, _ error)
	Deliverer *Deliverer
	Log       *slog.Logger
}

func (f *Finisher) record(job *Job, attempt int, plan judge.Plan) Recorder {
	return f.Record(results.Attempt{Tenant: job.Ref().Tenant, ID: job.Ref().ID, Number: attempt, Token: job.Token()}, plan.Limits().OutputBytes, plan.Spec.Keep)
}

func (f *Finisher) finish(job *Job, ready *readyJob, ran finishedRun, recorder Recorder) {
	status, result := f.resultOf(ran)
	result.ImageDigest = ready.cell.imageDigest()
	if status.Verdict() {
		result.Tally = ran.Tally
	}
	files, collectErr := f.collectFiles(job, ready, status)
	ready.close(ran.failure != nil || collectErr != nil)
	job.slots.Yield()

	ctx, cancel := storeContext(job)
	defer cancel()
	recording := recorder.Close(ctx)
	result.Output = seal(recording)
	report := ran.Report
	if files != nil {
		result.Blobs = files.store(func(digest string, content *io.SectionReader) *api.Error { return f.putBlob(ctx, job, digest, content) })
		report.Outputs = files.byPath
	}
	f.storeReport(ctx, job, report, &result)

	f.Deliverer.letGo(job, details{recording, report}, func(ctx context.Context) (*queue.Record, error) {
		return f.Ledger.Finish(ctx, job.hold, status, result)
	})
}

// resultOf gives a verdict only to a job whose process was seen to end by itself or at its own limits.
func (f *Finisher) resultOf(ran finishedRun) (api.Status, queue.Result) {
	outcome := ran.Outcome
	result := queue.Result{Run: outcome.Wall, CPU: outcome.CPU, PeakMemory: outcome.PeakMemory, Warm: outcome.Warm}
	killed := outcome.Status == api.StatusCanceled
	// An *api.Error is the end of the job's session, or a file of a case that could not be written.
	// Sandboxes give plain errors.
	cause, _ := errors.AsType[*api.Error](cmp.Or(ran.failure, ran.killedBy))
	switch {
	case cause != nil && (ran.failure != nil || killed && cause.Code == api.CodeSessionLost):
		// The session broke under the job, or a case could not start.
		result.Error = cause
		return api.StatusLost, result
	case ran.failure != nil:
		result.Error = api.NewError(api.CodeSandboxLost, "the sandbox failed while it ran the job: %v", ran.failure)
		return api.StatusLost, result
	case killed && cause != nil:
		// The session was ended on purpose, so the job is canceled.
		result.Error = cause
	case killed && !errors.Is(ran.killedBy, errCanceled):
		// The worker is stopping, or the ledger has declared it dead.
		result.Error = api.NewError(api.CodeWorkerLost, "worker %s killed the job: %v", api.Quote(f.WorkerID), ran.killedBy)
		return api.StatusLost, result
	}
	result.ExitCode, result.Signal = &outcome.ExitCode, outcome.Signal
	return outcome.Status, result
}

// collectFiles returns nil for a job that has none to give. An error means that the sandbox may be broken.
func (f *Finisher) collectFiles(job *Job, ready *readyJob, status api.Status) (*artifacts, error) {
	spec := ready.plan.Spec
	switch {
	case status.Verdict() && len(spec.Outputs) > 0:
		return collect(job.workerCtx, ready.cell.Files().Under(spec.Paths), spec.Outputs, f.Dir)
	case status == api.StatusSucceeded && job.Ref().Tenant == queue.ImageTenant:
		return collectLayer(job.workerCtx, ready.cell.Files(), f.Dir)
	}
	return nil, nil
}

// storeContext ends early on a worker that is stopping, which needs its last seconds for the result.
func storeContext(job *Job) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(job.deliverCtx, storeTimeout)
	stop := context.AfterFunc(job.workerCtx, func() {
		if retry.Sleep(ctx, stoppingStoreTimeout) {
			cancel()
		}
	})
	return ctx, func() {
		stop()
		cancel()
	}
}

// seal fixes how many bytes each stream has. Readers get exactly those.
func seal(r results.Recording) *queue.Output {
	stream := func(kept results.Recorded) queue.Stream {
		sealed := queue.Stream{Bytes: kept.Bytes, Truncated: kept.Truncated}
		if r.Inline {
			sealed.Inline = kept.Start
		}
		return sealed
	}
	return &queue.Output{Stdout: stream(r.Stdout), Stderr: stream(r.Stderr), Lost: r.Lost}
}

// storeReport adds the build, the cases and the output files to a result. Its Output must be set.
func (f *Finisher) storeReport(ctx context.Context, job *Job, report api.Report, result *queue.Result) {
	if reflect.ValueOf(report).IsZero() {
		return
	}
	data := queue.EncodeReport(report)
	stored := &queue.Content{Data: data}
	if len(data) > maxInlineReport {
		stored = &queue.Content{Blob: api.Digest(data)}
		if f.putBlob(ctx, job, stored.Blob, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))) != nil {
			result.Output.Lost = true
			return
		}
		result.Blobs = append(result.Blobs, stored.Blob)
	}
	result.Report, result.ReportBytes = stored, int64(len(data))
}

func (f *Finisher) putBlob(ctx context.Context, job *Job, digest string, content *io.SectionReader) *api.Error {
	err := retry.While(ctx, backend.Temporary, func() error {
		_, err := f.PutBlob(ctx, job.Ref().Tenant, digest, io.NewSectionReader(content, 0, content.Size()))
		return err
	})
	if err == nil {
		return nil
	}
	warn(f.Log, job, "could not store a job's files or report", err)
	failure := api.NewError(api.CodeUnavailable, "the file was collected, but Redis or NATS did not answer in time to store it")
	if errors.Is(err, bus.ErrFull) || errors.Is(err, queue.ErrFull) {
		failure = api.NewError(api.CodeStorageFull, "the file was collected, but there is no room to store it")
	}
	failure.Retryable = false
	return failure.Suggest("The job has run. Run it again, if that is safe, once the operator has mended the storage.")
}
