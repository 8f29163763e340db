package sandboxfusion

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/template"
)

const (
	// verl waits for both timeouts and 10 s more. Of those, 2 are left for the reply.
	spareTime = 8 * time.Second
	// grace is how long a job's fate may stay unknown beyond the time that it may take.
	grace = 30 * time.Second
	// retryPause spaces out waits that end early, as they do while the dispatcher stops.
	retryPause    = 100 * time.Millisecond
	cancelTimeout = 2 * time.Second
)

// worthAnotherTry has the reasons for not starting that do not lie in the request.
var worthAnotherTry = []api.Code{api.CodeStartExpired, api.CodeSandboxFailed, api.CodeImageUnavailable, api.CodeInputUnavailable}

// Jobs is one tenant's use of a dispatcher. Each error is an *api.Error.
type Jobs interface {
	// Ready fails during an outage.
	Ready(context.Context) error
	// Submit may have taken the job if its error's code is unavailable or internal.
	Submit(context.Context, *api.JobRequest) error
	// Await returns a job once it is final, or as it stands after a while.
	Await(ctx context.Context, id string) (*api.Job, error)
	Cancel(ctx context.Context, id string) error
	ReadBlob(ctx context.Context, digest string) ([]byte, error)
}

// NotStarted says that the program has not run and never will. Only this may be
// answered with HTTP 504, after which callers send the program again.
type NotStarted struct{ Cause *api.Error }

func (n NotStarted) Error() string { return n.Cause.Error() }

// Run is one call of run_code.
type Run struct {
	Jobs     Jobs
	Request  *RunCodeRequest
	Template *template.Template
	// StartWithin is, if 0, as long as still lets the reply reach verl in time.
	StartWithin time.Duration
}

// Do runs the program at most once. Its error is a NotStarted, or an *api.Error
// that refuses the request. If ctx ends, the job is cancelled.
func (r *Run) Do(ctx context.Context) (*RunCodeReply, error) {
	request, refusal := r.Request.job(r.Template)
	if refusal != nil {
		return nil, refusal
	}
	within := cmp.Or(r.StartWithin, spareTime+r.unusedCompileTime(request))
	startBy := time.Now().Add(within)
	ctx, cancel := context.WithTimeout(ctx, within+api.Seconds(min(request.BuildLimits.TimeoutS+request.Limits.TimeoutS, 1e9))+grace)
	defer cancel()

	mayExist, err := r.submit(ctx, request, startBy)
	if refusal, ok := errors.AsType[*api.Error](err); ok && !mayExist {
		if passing(err) {
			return nil, NotStarted{refusal}
		}
		return nil, inTheirWords(refusal)
	}
	var job *api.Job
	if err == nil {
		job, err = r.await(ctx, request.ID)
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
		defer cancel()
		_ = r.Jobs.Cancel(ctx, request.ID) // else its own time limits end it
		return ourFailure(request.ID, "it is not known whether the program ran: %v", err), nil
	}
	if job.Attempts == 0 && job.Error != nil && slices.Contains(worthAnotherTry, job.Error.Code) {
		return nil, NotStarted{job.Error}
	}
	return r.reply(ctx, job), nil
}

// unusedCompileTime is what a caller waits for a build that its language does not have.
func (r *Run) unusedCompileTime(job *api.JobRequest) time.Duration {
	if job.BuildLimits.TimeoutS > 0 {
		return 0
	}
	return api.Seconds(min(max(*cmp.Or(r.Request.CompileTimeout, new(float64(defaultTimeoutS))), 0), 3600))
}

// submit tries until startBy. After an unclear reply it goes on beyond that, with
// no time left to start in: the id then yields either the first job or one that
// expires, and so settles whether the program ran.
func (r *Run) submit(ctx context.Context, request *api.JobRequest, startBy time.Time) (mayExist bool, err error) {
	for {
		// What was never sent is known not to have started, however long an outage lasts.
		err = r.ready(ctx)
		if err == nil {
			request.StartWithinS = max(time.Until(startBy), time.Millisecond).Seconds()
			err = r.Jobs.Submit(ctx, request)
			if err == nil || hasCode(err, api.CodeIDConflict) {
				return true, nil
			}
			mayExist = mayExist || hasCode(err, api.CodeUnavailable) || hasCode(err, api.CodeInternal)
		}
		if !passing(err) || !retry.Sleep(ctx, retryPause) || !mayExist && time.Now().After(startBy) {
			return mayExist, err
		}
	}
}

func (r *Run) ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return r.Jobs.Ready(ctx)
}

func (r *Run) await(ctx context.Context, id string) (job *api.Job, err error) {
	for {
		err := retryPassing(ctx, func() (err error) {
			job, err = r.Jobs.Await(ctx, id)
			return err
		})
		if err != nil || job.Status.Final() {
			return job, err
		}
		if !retry.Sleep(ctx, retryPause) {
			return nil, ctx.Err()
		}
	}
}

func retryPassing(ctx context.Context, try func() error) error { return retry.While(ctx, passing, try) }

func passing(err error) bool {
	e, ok := errors.AsType[*api.Error](err)
	return ok && e.Retryable
}

func hasCode(err error, code api.Code) bool {
	e, ok := errors.AsType[*api.Error](err)
	return ok && e.Code == code
}
