//go:build linux

package e2e

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

// says runs the CLI, and checks its exit code and that it printed these words.
func (s *stack) says(t *testing.T, line string, code int, words ...string) outcome {
	t.Helper()
	got := s.sandq(t, strings.Fields(line)...)
	if got.code != code || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(got.stdout+got.stderr, word) }) {
		t.Fatalf("sandq %s: got %+v, want the code %d and %q", line, got, code, words)
	}
	return got
}

func (c caller) awaitReason(t *testing.T, id string, reason api.WaitReason) {
	t.Helper()
	testenv.Eventually(t, "the job waits for "+string(reason), func() bool {
		waiting, err := c.Waiting(t.Context(), id)
		testenv.Must(t, err)
		return waiting.Reason == reason
	})
}

// onlyWorker returns the id of the stack's worker, which is resumed when the test ends.
func (s *stack) onlyWorker(t *testing.T) string {
	var worker api.Worker
	testenv.Must(t, json.Unmarshal([]byte(s.says(t, "workers --json", 0).stdout), &worker))
	if worker.State != api.WorkerActive || worker.Slots != slots || worker.MemoryMB == 0 {
		t.Fatalf("the worker is %+v", worker)
	}
	t.Cleanup(func() {
		_, err := s.ResumeWorker(context.Background(), worker.ID)
		testenv.Must(t, err)
	})
	return worker.ID
}

func TestDrainedWorkerFinishesWhatItHasAndTakesNothingUntilResumed(t *testing.T) {
	s := shared(t)
	worker := s.onlyWorker(t)
	session, err := s.AcquireSession(t.Context(), api.SessionRequest{})
	testenv.Must(t, err)
	running := s.start(t, shell("sleep 300"))
	// This one is taken, and then waits on the worker for the slot of the first.
	large := shell("echo later")
	large.Limits.CPUs = slots
	later := s.submit(t, large)
	testenv.Eventually(t, "the large job waits on the worker", func() bool {
		waiting, err := s.Waiting(t.Context(), later)
		testenv.Must(t, err)
		return waiting.Reason == api.WaitSlots && waiting.Worker == worker
	})

	s.says(t, "workers drain --timeout 300ms "+worker, 124, "still draining")
	s.awaitReason(t, later, api.WaitDraining)
	s.says(t, "job why "+later, 0, "is draining: resume one")
	s.says(t, "job get "+later, 0, "is draining: resume one")
	s.says(t, "status", 0, "1 draining", "is draining: resume one", "redis")
	s.says(t, "workers", 0, worker, "draining")
	inSession := shell("echo served")
	inSession.Session = session.ID
	expect(t, s.run(t, inSession), api.StatusSucceeded, "served\n")
	s.awaitReason(t, running, api.WaitNone)
	s.says(t, "job cancel "+running, 0, "canceled")
	s.says(t, "workers drain --timeout 300ms "+worker, 124, "sessions 1")

	s.says(t, "workers drain --wait --end-sessions --json "+worker, 0, `"state":"drained"`)
	if session, err = s.GetSession(t.Context(), session.ID); err != nil || session.Reason != api.ReasonDrained {
		t.Errorf("the session is %+v (%v)", session, err)
	}
	s.says(t, "job why --json "+later, 0, `"reason":"draining"`)
	s.says(t, "status --json", 0, `"drained":1`, `"queued":1`)
	s.says(t, "workers resume "+worker, 0, "active")
	expect(t, s.wait(t, later), api.StatusSucceeded, "later\n")
	if _, err := s.AwaitDrained(t.Context(), worker); err == nil || !strings.Contains(err.Error(), "not draining") {
		t.Errorf("the wait for an active worker gave %v", err)
	}
	s.says(t, "workers drain nobody", 125, "no live worker", "sandq workers")
}

func TestDrainsAndResumesInABurstLoseNoJob(t *testing.T) {
	s := shared(t)
	worker := s.onlyWorker(t)
	var ids []string
	for round := range 6 {
		for range 5 {
			ids = append(ids, s.submit(t, shell("echo once")))
		}
		_, err := s.DrainWorker(t.Context(), worker, client.DrainOptions{})
		if err == nil && round%3 == 2 {
			_, err = s.AwaitDrained(t.Context(), worker)
		}
		testenv.Must(t, err)
		_, err = s.ResumeWorker(t.Context(), worker)
		testenv.Must(t, err)
	}
	for _, id := range ids {
		job := s.wait(t, id)
		expect(t, job, api.StatusSucceeded, "once\n")
		if job.Attempts != 1 {
			t.Errorf("job %s had %d attempts", id, job.Attempts)
		}
	}
}

func TestTenantSeesNeitherTheFleetNorWhyAnotherTenantsJobWaits(t *testing.T) {
	s := shared(t)
	for _, line := range []string{"GET /v1/status", "GET /v1/status/history", "GET /v1/workers/w", "POST /v1/workers/w/drain", "POST /v1/workers/w/resume"} {
		s.other.call(t, line, "").refusal(t, api.CodeScopeMissing)
	}
	id := s.run(t, shell("true")).ID
	s.other.call(t, "GET /v1/jobs/"+id+"/waiting", "").refusal(t, api.CodeJobNotFound)
	s.other.awaitReason(t, s.other.run(t, shell("true")).ID, api.WaitNone)
	s.call(t, "POST /v1/workers/w/drain?end_sessions=maybe", "").refusal(t, api.CodeInvalidRequest)
}

func TestJobsAreFoundByIDNameLabelAndStatus(t *testing.T) {
	s, key := shared(t), api.NewID()
	good, bad := shell("true"), shell("false")
	good.Name, good.Labels = "Größe & "+key, map[string]string{key: "a=b"}
	bad.ID, bad.Labels = "id-"+key, map[string]string{key: "c"}
	first, second := s.run(t, good).ID, s.run(t, bad).ID
	for options, want := range map[client.ListOptions][]string{
		{Search: key}: {second, first}, {Search: "GRÖßE & " + key}: {first}, {Search: "id-" + key}: {second},
		{Label: key}: {second, first}, {Label: key + "=a=b"}: {first}, {Label: key + "=a"}: nil,
		{Label: key, Status: api.StatusFailed}: {second}, {Label: key, Batch: "none"}: nil,
	} {
		page, err := s.List(t.Context(), options)
		testenv.Must(t, err)
		if !slices.EqualFunc(page.Jobs, want, func(job api.JobInfo, id string) bool { return job.ID == id }) {
			t.Errorf("%+v found %+v, want %v", options, page.Jobs, want)
		}
	}
	if page, err := s.other.List(t.Context(), client.ListOptions{Search: key}); err != nil || len(page.Jobs) > 0 {
		t.Errorf("another tenant found %+v (%v)", page, err)
	}
	s.says(t, "job list -n 1 --search größe --label "+key, 0, first)
}
