package sandboxfusion

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/template"
)

// ledger stands in for a dispatcher whose Redis fails at chosen moments, which a
// real one cannot be made to hit.
type ledger struct {
	began time.Time
	// It is down from downAt to upAt, and a worker is free from freeAt.
	downAt, upAt, freeAt time.Duration
	// The first submit has this error, and is taken in spite of it if taken is set.
	first api.Code
	taken bool
	// ending is the job's if it starts.
	ending api.JobInfo

	submits  int
	startBy  time.Duration
	job      *api.JobRequest
	canceled bool
}

const never = time.Hour

func (l *ledger) now() time.Duration { return time.Since(l.began) }

func (l *ledger) Ready(context.Context) error {
	if l.now() >= l.downAt && l.now() < l.upAt {
		return api.NewError(api.CodeUnavailable, "Redis does not answer")
	}
	return nil
}

func (l *ledger) Submit(_ context.Context, job *api.JobRequest) error {
	if l.job != nil && l.job.ID != job.ID {
		panic("a second job")
	} else if l.job != nil {
		return api.NewError(api.CodeIDConflict, "it differs")
	}
	l.submits++
	fails := l.first != "" && (l.submits == 1 || l.first == api.CodeStorageFull)
	if !fails || l.taken {
		l.job, l.startBy = new(*job), l.now()+api.Seconds(job.StartWithinS)
	}
	if fails {
		return api.NewError(l.first, "the first submit failed")
	}
	return nil
}

func (l *ledger) Await(ctx context.Context, _ string) (*api.Job, error) {
	if !retry.Sleep(ctx, 50*time.Millisecond) {
		return nil, api.NewError(api.CodeUnavailable, "the request was cut short")
	}
	switch err := l.Ready(ctx); {
	case err != nil:
		return nil, err
	case l.freeAt <= min(l.startBy, l.now()):
		return &api.Job{JobInfo: l.ending}, nil
	case l.now() >= l.startBy:
		return &api.Job{JobInfo: api.JobInfo{Status: api.StatusExpired, Error: api.NewError(api.CodeStartExpired, "too late")}}, nil
	}
	return &api.Job{JobInfo: api.JobInfo{Status: api.StatusQueued}}, nil
}

func (l *ledger) Cancel(context.Context, string) error {
	l.canceled = true
	return nil
}

func (l *ledger) ReadBlob(context.Context, string) ([]byte, error) { return nil, errors.ErrUnsupported }

func TestOnlyAProgramThatNeverStartedIsNotStarted(t *testing.T) {
	const notStarted, soon = "504", time.Millisecond
	ended := func(status api.Status, attempts int, code api.Code) api.JobInfo {
		return api.JobInfo{Status: status, Attempts: attempts, Error: api.NewError(code, "it ended so")}
	}
	for name, c := range map[string]struct {
		ledger
		hangUp time.Duration
		want   string
	}{
		"a busy fleet":                       {ledger: ledger{freeAt: never}, want: notStarted},
		"a slot just in time":                {ledger: ledger{freeAt: 17 * time.Second}, want: success},
		"an outage throughout":               {ledger: ledger{upAt: never}, want: notStarted},
		"a short outage":                     {ledger: ledger{upAt: 5 * time.Second}, want: success},
		"a short outage and a busy fleet":    {ledger: ledger{upAt: 15 * time.Second, freeAt: never}, want: notStarted},
		"a full fleet":                       {ledger: ledger{first: api.CodeStorageFull}, want: notStarted},
		"a template that is soon ready":      {ledger: ledger{first: api.CodeTemplateNotReady}, want: success},
		"a lost reply":                       {ledger: ledger{first: api.CodeUnavailable, taken: true}, want: success},
		"a lost request":                     {ledger: ledger{first: api.CodeUnavailable}, want: success},
		"a lost reply and a long outage":     {ledger: ledger{first: api.CodeUnavailable, taken: true, downAt: soon, upAt: 19 * time.Second}, want: success},
		"a lost request and a long outage":   {ledger: ledger{first: api.CodeUnavailable, downAt: soon, upAt: 19 * time.Second, freeAt: never}, want: notStarted},
		"a lost reply and an endless outage": {ledger: ledger{first: api.CodeUnavailable, taken: true, downAt: soon, upAt: never}, want: sandboxError},
		"an endless outage after acceptance": {ledger: ledger{downAt: soon, upAt: never}, want: sandboxError},
		"a caller who hangs up":              {ledger: ledger{freeAt: never}, hangUp: time.Second, want: sandboxError},
		"a lost worker":                      {ledger: ledger{ending: ended(api.StatusLost, 1, api.CodeWorkerLost)}, want: sandboxError},
		"no sandbox":                         {ledger: ledger{ending: ended(api.StatusError, 0, api.CodeSandboxFailed)}, want: notStarted},
		"a file that cannot be written":      {ledger: ledger{ending: ended(api.StatusError, 0, api.CodeFileNotWritten)}, want: sandboxError},
		"an operator's cancel":               {ledger: ledger{ending: api.JobInfo{Status: api.StatusCanceled}}, want: sandboxError},
		"lost output":                        {ledger: ledger{ending: api.JobInfo{Status: api.StatusSucceeded, Attempts: 1, OutputLost: true}}, want: sandboxError},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				if c.hangUp > 0 {
					time.AfterFunc(c.hangUp, cancel)
				}
				if c.began = time.Now(); c.ending.Status == "" {
					c.ending = api.JobInfo{Status: api.StatusSucceeded, Attempts: 1}
				}
				run := Run{Jobs: &c.ledger, Request: &RunCodeRequest{Code: new("")}, Template: new(template.Default())}
				reply, err := run.Do(ctx)
				got := notStarted
				if _, unstarted := errors.AsType[NotStarted](err); err == nil {
					got = reply.Status
				} else if !unstarted {
					t.Fatal(err)
				}
				if got != c.want || c.hangUp > 0 && !c.canceled {
					t.Errorf("got %s (%+v, canceled: %v), want %s", got, reply, c.canceled, c.want)
				}
				// verl waits 30 s, of which the run may take 10.
				if c.startBy >= 20*time.Second || got == notStarted && c.now() >= 20*time.Second {
					t.Errorf("it could start until %s, and the reply took %s", c.startBy, c.now())
				}
			})
		})
	}
}

func TestLanguageChoosesTheTemplateAndTheTimeToStart(t *testing.T) {
	all, err := template.Load("")
	if err != nil {
		t.Fatal(err)
	}
	for theirs, want := range map[string]struct {
		template, language string
		within             time.Duration
	}{
		"":       {"default", "python", 11 * time.Second},
		"bash":   {"default", "bash", 11 * time.Second},
		"nodejs": {"polyglot", "javascript", 11 * time.Second},
		"cpp":    {"polyglot", "cpp", 8 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := &ledger{began: time.Now(), ending: api.JobInfo{Status: api.StatusSucceeded}}
			request := &RunCodeRequest{Code: new(""), Language: theirs, CompileTimeout: new(3.0)}
			run := Run{Jobs: l, Request: request, Template: new(all[request.Template(all)])}
			if _, err := run.Do(t.Context()); err != nil || l.job.Template != want.template || l.job.Language != want.language || l.startBy != want.within {
				t.Errorf("%q: got %+v within %s (%v), want %v", theirs, l.job, l.startBy, err, want)
			}
		})
	}
}
