//go:build linux

package executor

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
)

// Recorder takes the output of a job. Its methods are those of [results.Recorder].
type Recorder interface {
	Stdout() io.Writer
	Stderr() io.Writer
	Close() results.Recording
	Discard(context.Context)
	Suspend() (results.Suspended, error)
}

// Finisher stores what a job has left, and gives the ledger its result.
type Finisher struct {
	WorkerID string
	// Dir has the files that wait to be stored.
	Dir       string
	Ledger    Ledger
	Record    func(attempt results.Attempt, limit int64, keep api.Keep) Recorder
	Storer    *Storer
	Deliverer *Deliverer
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
	result.SlotTime = job.slots.SlotTime()
	if build := ran.Report.Build; build != nil && build.Status == api.StatusSucceeded {
		result.BuildCPU = api.Seconds(build.CPUMS / 1000)
	}

	recording, report := recorder.Close(), ran.Report
	defer recorder.Discard(job.deliverCtx)
	ctx, cancel := storeContext(job)
	defer cancel()
	if files != nil {
		files.store(func(digest string, content *io.SectionReader) *api.Error {
			return f.Storer.storeFile(ctx, job, digest, content)
		})
		report.Outputs = files.byPath
	}
	f.Storer.storeOutput(ctx, job, recording, report, &result)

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
		// The session was ended or hibernated on purpose, so the job is canceled.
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
