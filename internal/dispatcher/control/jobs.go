package control

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/fingerprint"
	"github.com/sandq/sandq/internal/dispatcher/fleetstatus"
	"github.com/sandq/sandq/internal/dispatcher/joboutput"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/telemetry"
)

// MaxWait is the longest that a protocol lets one request wait.
const MaxWait = 24 * time.Hour

// Jobs submits, shows, cancels and deletes single jobs.
type Jobs struct {
	access    *Access
	ledger    *queue.Ledger
	admission *admission
	watcher   *jobWatcher
	syncer    *sessionSyncer
	presenter *presenter
	census    *fleetstatus.Census
	// nudge tells a worker that the ledger has news for it.
	nudge       func(incarnation string)
	publisher   Publisher
	tracer      trace.Tracer
	submissions metric.Int64Counter
}

// View says how long to wait for a job to be final, and whether to include its output.
type View struct {
	Wait   time.Duration
	Output bool
	// FileBytes, unless nil, says how many bytes of a final job's output files will be in the
	// reply too. They are reserved together with its output, so that a request holds
	// no memory while it waits for more.
	FileBytes func(outputs map[string]api.Artifact) int64
}

// SubmitOptions are no part of the request, so they leave the job's fingerprint as it is.
type SubmitOptions struct {
	View
	// Buffered says that the submitter will not watch the output live.
	Buffered bool
	// Stored, unless nil, is called before the wait, once the job has been stored or refused. The request is then no longer in use.
	Stored func()
}

// Submit accepts a job and returns it. If the same job has this id already, it returns that one.
func (j *Jobs) Submit(ctx context.Context, caller *Caller, request *api.JobRequest, options SubmitOptions) (*api.Job, error) {
	return perform(ctx, j.access, caller, SubmitJob, nil, func() (job *api.Job, err error) {
		if err := checkSubmission(caller, request); err != nil {
			return nil, err
		}
		ref, hasOwnID := queue.Ref{Tenant: caller.Tenant(), ID: cmp.Or(request.ID, api.NewID())}, request.ID != ""
		ctx, span := j.tracer.Start(ctx, "submit", trace.WithSpanKind(trace.SpanKindServer), telemetry.Job(ref.Tenant, ref.ID))
		defer func() { telemetry.End(span, err) }()

		// The watcher subscribes to the result first, and then has the job accepted.
		job, err = j.watcher.await(ctx, caller, ref, options.View, func() (*queue.Record, error) {
			record, err := j.accept(ctx, caller, ref, request, options.Buffered)
			request = nil // it may be large, and the wait long
			if options.Stored != nil {
				options.Stored()
			}
			return record, err
		})
		if err != nil && !hasOwnID {
			err = withGeneratedID(ref.ID, j.access.explain(ctx, caller, err))
		}
		return job, err
	})
}

func checkSubmission(caller *Caller, request *api.JobRequest) error {
	if refusal := request.Validate(); refusal != nil {
		return refusal
	}
	if request.Session != "" {
		return caller.identity.Need(api.ScopeSessions)
	}
	return nil
}

// accept admits a job and writes it to the ledger. From then on the job will get a result.
func (j *Jobs) accept(ctx context.Context, caller *Caller, ref queue.Ref, request *api.JobRequest, buffered bool) (*queue.Record, error) {
	var record *queue.Record
	job, err := j.admission.admitJob(ctx, caller, ref, request, buffered)
	if err == nil {
		record, err = j.ledger.Jobs.Submit(ctx, job)
		if err == nil && job.MustWake {
			j.syncer.notifyOfWake(ctx, queue.Ref{Tenant: ref.Tenant, ID: job.Session})
		}
		if errors.Is(err, queue.ErrUnavailable) { // Redis may have stored it, so it may run
			j.access.audit.job(ctx, caller, ref.ID, request, outcome(api.CodeUnavailable))
		}
	} else if request.ID != "" {
		// A job that was accepted stays accepted, even if it would be refused now.
		first, lookupErr := j.ledger.Jobs.Existing(ctx, ref, fingerprint.Job(request))
		if !errors.Is(lookupErr, queue.ErrNotFound) {
			record, err = first, lookupErr
		}
	}
	if err != nil {
		return nil, j.explainSubmit(ctx, ref, request, err)
	}
	j.submissions.Add(ctx, 1)
	j.access.audit.job(ctx, caller, ref.ID, request)
	return record, nil
}

func (j *Jobs) explainSubmit(ctx context.Context, ref queue.Ref, request *api.JobRequest, err error) error {
	missing, blobIsMissing := errors.AsType[*queue.MissingBlobError](err)
	switch id := api.Quote(ref.ID); {
	case blobIsMissing:
		return explainMissingBlob(request, missing.Digest)
	case errors.Is(err, queue.ErrConflict):
		return api.NewError(api.CodeIDConflict, "the id %s belongs to a job that differs from this one", id).At("id")
	case errors.Is(err, queue.ErrRowID):
		return api.NewError(api.CodeIDConflict, "the id %s has the form that is kept for the rows of batches", id).At("id").Suggest("Use another id.")
	case errors.Is(err, queue.ErrSessionBusy):
		refusal := api.NewError(api.CodeSessionBusy, "session %s has %d jobs that are not final", api.Quote(request.Session), queue.MaxSessionJobs)
		refusal.Retryable = true
		return refusal.At("session").Limit(queue.MaxSessionJobs).RetryAfter(time.Second)
	case errors.Is(err, queue.ErrSessionOver):
		_, howItEnded := liveSession(ctx, j.ledger.Sessions, queue.Ref{Tenant: ref.Tenant, ID: request.Session})
		return cmp.Or(howItEnded, err)
	}
	return err
}

// withGeneratedID amends the failure of a request without an id if its job may have been
// accepted, because the same request would then run it a second time.
func withGeneratedID(id string, failure *api.Error) *api.Error {
	if failure.Code != api.CodeUnavailable && failure.Code != api.CodeInternal {
		return failure
	}
	failure.Retryable = false
	failure.Details = api.Details{ID: id}
	return failure.Suggest("The job may have been accepted. Send it again with the id %s: it will not run twice.", api.Quote(id))
}

// onJob performs an operation on one of the caller's jobs.
func onJob[T any](ctx context.Context, a *Access, caller *Caller, op Operation, id string, do func(queue.Ref) (T, error)) (T, error) {
	return perform(ctx, a, caller, op, about("id", id), func() (result T, err error) {
		ref, err := caller.ref(id)
		if err == nil {
			result, err = do(ref)
		}
		return result, explainJob(id, err)
	})
}

// Get returns a job.
func (j *Jobs) Get(ctx context.Context, caller *Caller, id string, view View) (*api.Job, error) {
	return onJob(ctx, j.access, caller, GetJob, id, func(ref queue.Ref) (*api.Job, error) {
		return j.watcher.await(ctx, caller, ref, view, nil)
	})
}

// Follow gives a follower all output after a position, and returns the final job.
func (j *Jobs) Follow(ctx context.Context, caller *Caller, id string, from joboutput.Position, follower Follower) (*api.JobInfo, error) {
	return onJob(ctx, j.access, caller, FollowJob, id, func(ref queue.Ref) (*api.JobInfo, error) {
		return j.watcher.follow(ctx, caller, ref, from, follower)
	})
}

// Waiting says why a job has not started.
func (j *Jobs) Waiting(ctx context.Context, caller *Caller, id string) (*api.Waiting, error) {
	return onJob(ctx, j.access, caller, GetWaiting, id, func(ref queue.Ref) (*api.Waiting, error) {
		return j.census.Waiting(ctx, ref)
	})
}

// Cancel ends a job that waits, or asks its worker to kill it, and returns the job.
func (j *Jobs) Cancel(ctx context.Context, caller *Caller, id string, view View) (*api.Job, error) {
	return onJob(ctx, j.access, caller, CancelJob, id, func(ref queue.Ref) (*api.Job, error) {
		if err := j.checkSessionScope(ctx, caller, ref); err != nil {
			return nil, err
		}
		return j.watcher.await(ctx, caller, ref, view, func() (*queue.Record, error) {
			record, holder, err := j.ledger.Jobs.Cancel(ctx, ref)
			if holder != "" {
				j.nudge(holder)
			}
			j.publisher.ResultsDue()
			return record, err
		})
	})
}

// Delete deletes the output, report and output files of a final job, and returns the job.
func (j *Jobs) Delete(ctx context.Context, caller *Caller, id string) (*api.JobInfo, error) {
	return onJob(ctx, j.access, caller, DeleteJob, id, func(ref queue.Ref) (*api.JobInfo, error) {
		if err := j.checkSessionScope(ctx, caller, ref); err != nil {
			return nil, err
		}
		record, err := j.ledger.Jobs.Get(ctx, ref)
		if err != nil {
			return nil, err
		}
		if !record.Status().Final() {
			return nil, api.NewError(api.CodeJobNotFinal, "job %s is still %s", api.Quote(id), record.Status())
		}
		if err := j.ledger.Deletions.DeleteOutput(ctx, record); err != nil {
			return nil, err
		}
		if record, err = j.ledger.Jobs.Get(ctx, ref); err != nil {
			return nil, err
		}
		return new(record.Info()), nil
	})
}

// checkSessionScope requires the scope for sessions if the job is in one.
func (j *Jobs) checkSessionScope(ctx context.Context, caller *Caller, ref queue.Ref) error {
	missingScope := caller.identity.Need(api.ScopeSessions)
	if missingScope == nil {
		return nil
	}
	record, err := j.ledger.Jobs.Get(ctx, ref)
	if err == nil && record.Info().Session != "" {
		return missingScope
	}
	return err
}

// List returns a page of the caller's jobs, newest first.
func (j *Jobs) List(ctx context.Context, caller *Caller, filter JobFilter, page Page) (*api.JobList, error) {
	return perform(ctx, j.access, caller, ListJobs, nil, func() (*api.JobList, error) {
		return listJobs(ctx, j.presenter, filter, page, func(cursor int64, limit int) ([]*queue.Record, int64, error) {
			return j.ledger.Jobs.List(ctx, caller.Tenant(), cursor, limit)
		})
	})
}

// ListInSession is List for the jobs of one session.
func (j *Jobs) ListInSession(ctx context.Context, caller *Caller, sessionID string, filter JobFilter, page Page) (*api.JobList, error) {
	return onSession(ctx, j.access, caller, ListSessionJobs, sessionID, func(session queue.Ref) (*api.JobList, error) {
		if _, err := j.ledger.Sessions.Get(ctx, session); err != nil {
			return nil, err
		}
		onlyUnfinished := filter.Status != "" && !filter.Status.Final()
		return listJobs(ctx, j.presenter, filter, page, func(cursor int64, limit int) ([]*queue.Record, int64, error) {
			return j.ledger.Jobs.ListInSession(ctx, session, onlyUnfinished, cursor, limit)
		})
	})
}
