//go:build linux

// Package faults_test does one thing at a time to a fleet of real processes, and
// checks what callers see. Each fleet is also checked for leaks as its test ends.
package faults_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

// turns bounds the fleets that run at once. They mostly wait, so there are more than CPUs.
var turns = make(chan struct{}, 4+runtime.GOMAXPROCS(0))

func TestMain(m *testing.M) {
	// Turns take the place of this limit, so that the long outages can all begin at once.
	if err := flag.Set("test.parallel", "100"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func start(t *testing.T, cfg fleet.Config) *fleet.Fleet {
	t.Helper()
	t.Parallel()
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
	return fleet.Start(t, cfg)
}

// ending is what a test expects of a final job.
type ending struct {
	status api.Status
	code   api.Code
	// starts is both the job's attempts and what the witness saw.
	starts int
	stdout string
}

func (e ending) String() string {
	return fmt.Sprintf("%s %s after %d starts, with %d bytes: %.60q", e.status, e.code, e.starts, len(e.stdout), e.stdout)
}

func succeeded(stdout string) ending {
	return ending{status: api.StatusSucceeded, starts: 1, stdout: stdout}
}

var lostWithWorker = ending{status: api.StatusLost, code: api.CodeWorkerLost, starts: 1}

// expect waits for a job's result, and returns it.
func expect(t *testing.T, f *fleet.Fleet, id string, want ending) *api.Job {
	t.Helper()
	job := f.Wait(id)
	got := ending{status: job.Status, starts: f.Starts(id), stdout: job.Stdout}
	if job.Error != nil {
		got.code = job.Error.Code
	}
	if got != want || job.Attempts != want.starts {
		t.Fatalf("job %s has %d attempts and the error %v\n got %v\nwant %v", id, job.Attempts, job.Error, got, want)
	}
	if job.Status.Verdict() && job.OutputLost {
		t.Fatalf("job %s lost output", id)
	}
	return job
}

// expectService checks that a new job runs.
func expectService(t *testing.T, f *fleet.Fleet) *api.Job {
	t.Helper()
	return expect(t, f, f.Submit(f.Job("print ok")), succeeded("ok\n"))
}

// expectPublished waits until NATS has a job's result, and checks each copy.
func expectPublished(t *testing.T, f *fleet.Fleet, job *api.Job) {
	t.Helper()
	f.Eventually("NATS has the result of "+job.ID, func() bool { return len(f.Published()[job.ID]) > 0 })
	for _, result := range f.Published()[job.ID] {
		if result.Status != job.Status || !result.FinishedAt.Equal(*job.FinishedAt) || result.StdoutBytes != job.StdoutBytes ||
			!strings.HasPrefix(job.Stdout, string(result.Stdout)) || result.OutputComplete != (len(result.Stdout) == len(job.Stdout)) {
			t.Fatalf("NATS has %+v, but HTTP has %+v", result.JobInfo, job.JobInfo)
		}
	}
}

// expectHint checks that an error is a refusal which says when to come back.
func expectHint(t *testing.T, err error, code api.Code, cause string) {
	t.Helper()
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok || refusal.Code != code || !refusal.Retryable || refusal.Details.RetryAfterS <= 0 || !strings.Contains(refusal.Message, cause) {
		t.Fatalf("want %s about %q with a retry hint, got %#v", code, cause, err)
	}
}

// awaitRefusal submits jobs until one is refused, and cancels those that came too early.
func awaitRefusal(f *fleet.Fleet) (refusal error) {
	impatient := f.NewClient(client.Config{Patience: -1})
	f.Eventually("a job is refused", func() bool {
		job := f.Job()
		if _, refusal = impatient.Submit(f.Context(), job); refusal == nil {
			f.Cancel(job.ID)
		}
		return refusal != nil
	})
	return refusal
}

func awaitHeld(f *fleet.Fleet, w *fleet.Worker, jobs int) {
	f.Eventually("the worker holds the expected jobs", func() bool { return w.Held() == jobs })
}

// wide makes a job need both slots of a worker. One that is running anything
// else takes it and keeps it in line, unclaimed.
func wide(job api.JobRequest) api.JobRequest {
	job.Limits.CPUs = 2
	return job
}

func idempotent(job api.JobRequest) api.JobRequest {
	job.Idempotent = true
	return job
}

func upload(t *testing.T, f *fleet.Fleet, content string) string {
	t.Helper()
	blob, err := f.Client.UploadBlob(f.Context(), strings.NewReader(content), int64(len(content)))
	testenv.Must(t, err)
	return blob.Digest
}

// listed reports whether one of the ledger's sorted sets has a job.
func listed(f *fleet.Fleet, key, id string) bool {
	return f.Ledger.ZScore(f.Context(), key, "default:"+id).Err() == nil
}

// awaitRetries returns once any job that was to be tried again has had its turn:
// no back-off is left, and a job that came later has run.
func awaitRetries(t *testing.T, f *fleet.Fleet) {
	t.Helper()
	f.Eventually("no job backs off", func() bool {
		delayed, err := f.Ledger.ZCard(f.Context(), "sandq:delayed").Result()
		return err == nil && delayed == 0
	})
	expectService(t, f)
}

// expectSpared waits until a worker has found itself faulty and a job is back in the
// queue, where it must stay as the worker takes no more. The fault must not have
// counted as one of the job's tries.
func expectSpared(t *testing.T, f *fleet.Fleet, w *fleet.Worker, id string) {
	t.Helper()
	f.Eventually("the worker stops taking jobs", func() bool { return strings.Contains(w.Log(), "this worker is faulty") })
	f.Eventually("the job waits for another worker", func() bool {
		return listed(f, "sandq:ticketed:default.normal", id) || f.Get(id).Status.Final()
	})
	if job := f.Get(id); job.Status != api.StatusQueued {
		t.Fatalf("the job is %s: %v", job.Status, job.Error)
	}
	if strings.Contains(w.Log(), "a job could not start") {
		t.Fatalf("the worker's fault was held against the job:\n%s", w.Log())
	}
}
