//go:build linux

package faults_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

// follower streams a job's output in the background.
type follower struct {
	done   chan error
	mu     sync.Mutex
	output strings.Builder
}

func follow(f *fleet.Fleet, id string) *follower {
	s, ctx := &follower{done: make(chan error, 1)}, f.Context()
	go func() {
		_, err := f.Client.Stream(ctx, id, func(event api.OutputEvent) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.output.Write(event.Raw())
			return nil
		})
		s.done <- err
	}()
	return s
}

func (s *follower) text() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.output.String()
}

func (s *follower) await(f *fleet.Fleet, want string) {
	f.Eventually("the output so far is streamed", func() bool { return s.text() == want })
}

func (s *follower) expect(t *testing.T, want string) {
	t.Helper()
	testenv.Must(t, <-s.done)
	if got := s.text(); got != want {
		t.Errorf("streamed %d bytes instead of %d: %.100q", len(got), len(want), got)
	}
}

// run is Client.Run in the background. It returns the function that waits for it.
func run(t *testing.T, f *fleet.Fleet, c *client.Client, request api.JobRequest) func() *api.Job {
	var job *api.Job
	done, ctx := make(chan error, 1), f.Context()
	go func() {
		var err error
		job, err = c.Run(ctx, request)
		done <- err
	}()
	return func() *api.Job {
		t.Helper()
		testenv.Must(t, <-done)
		return job
	}
}

func TestClientsResumeWaitsAndStreamsAcrossDispatcherRestarts(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1})
	d, many := f.Dispatchers[0], fleet.Count(manyLines)
	job := f.Job("print one", "hold", printMany, "hold", "print three")
	result := run(t, f, f.Client, job)
	f.AwaitHold(job.ID)
	stream := follow(f, job.ID)
	stream.await(f, "one\n")

	d.Kill()
	f.Release(job.ID)
	f.AwaitHold(job.ID)
	d.Restart()
	stream.await(f, "one\n"+many)

	d.Terminate()
	if ending := d.AwaitEnd(); !strings.Contains(ending, "(exit status 0)") {
		t.Error(ending)
	}
	f.Release(job.ID)
	f.Eventually("the job ends with no dispatcher", func() bool { return len(f.Published()[job.ID]) > 0 })
	d.Restart()

	want := "one\n" + many + "three\n"
	stream.expect(t, want)
	if got := result(); got.Stdout != want {
		t.Errorf("the waiter got %+v", got.JobInfo)
	}
	expect(t, f, job.ID, succeeded(want))
}

func TestSubmitWhoseReplyIsDroppedRunsOnceUnderOneID(t *testing.T) {
	f := start(t, fleet.Config{Dispatchers: 2, Workers: 1})
	for _, d := range f.Dispatchers {
		d.HTTP.DropReplies()
	}
	job := f.Job("hold", "print once")
	name := job.ID
	job.ID = "" // the client must choose one
	resends := 0
	result := run(t, f, f.NewClient(client.Config{OnRetry: func(*api.Error) { resends++ }}), job)
	f.Release(name)
	f.Eventually("the job ends", func() bool { return len(f.Published()) > 0 })
	for _, d := range f.Dispatchers {
		d.HTTP.Cut()
		d.HTTP.Heal()
	}

	got := result()
	list, err := f.Client.List(f.Context(), client.ListOptions{})
	testenv.Must(t, err)
	if got.Stdout != "once\n" || resends == 0 || f.Starts(name) != 1 || len(list.Jobs) != 1 || list.Jobs[0].ID != got.ID {
		t.Errorf("after %d resends and %d starts the client has %+v, and the ledger %+v", resends, f.Starts(name), got, list.Jobs)
	}
}
