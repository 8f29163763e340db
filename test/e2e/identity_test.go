//go:build linux

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

func TestOneIDIsOneJobHoweverOftenItIsSent(t *testing.T) {
	s, id := shared(t), api.NewID()
	const script = "cat /proc/sys/kernel/random/uuid"
	jobs := s.runAll(t, 16, 16, func(int) api.JobRequest {
		return api.JobRequest{ID: id, Shell: new(script), Env: map[string]string{"A": "1", "B": "2"}}
	})
	respelled := `{"env": {"B": "2", "A": "1"}, "priority": "normal", "template": "default", "shell": "` + script + `", "id": "` + id + `"}`
	for _, job := range append(jobs, decode[api.Job](t, s.call(t, "POST /v1/jobs", respelled))) {
		if job.Status != api.StatusSucceeded || job.Stdout != jobs[0].Stdout || len(job.Stdout) != 37 || job.Attempts != 1 {
			t.Errorf("got %+v, and first %q", job, jobs[0].Stdout)
		}
	}
	for _, change := range [][2]string{{`"1"`, `"3"`}, {"cat", "wc"}, {"normal", "low"}, {`"id"`, `"name": "x", "id"`}} {
		r := s.call(t, "POST /v1/jobs", strings.Replace(respelled, change[0], change[1], 1))
		r.refusal(t, api.CodeIDConflict)
		if r.status != 409 {
			t.Errorf("%v: got HTTP %d", change, r.status)
		}
	}
	expect(t, s.wait(t, id), api.StatusSucceeded, jobs[0].Stdout)
}

func TestTenantsSeeNothingOfEachOther(t *testing.T) {
	s := shared(t)
	id := s.start(t, shell("echo mine; sleep 777"))
	s.subscribe(t, id).next(t)
	for _, line := range []string{"GET /v1/jobs/" + id, "GET /v1/jobs/" + id + "/events", "POST /v1/jobs/" + id + "/cancel", "GET /v1/jobs/default:" + id} {
		s.other.call(t, line, "").refusal(t, api.CodeJobNotFound)
	}
	if list := s.other.call(t, "GET /v1/jobs", ""); list.status != 200 || strings.Contains(string(list.body), id) {
		t.Errorf("the other tenant's list is %s", list.body)
	}
	expect(t, s.other.run(t, api.JobRequest{ID: id, Argv: []string{"echo", "theirs"}}), api.StatusSucceeded, "theirs\n")
	if info, err := s.Info(t.Context(), id); err != nil || info.Status != api.StatusRunning {
		t.Errorf("the first tenant's job is %+v, %v", info, err)
	}

	// The worker has this blob in its cache, which all tenants share.
	secret := api.NewID()
	digest := decode[api.Blob](t, s.call(t, "PUT /v1/blobs/"+api.Digest([]byte(secret)), secret)).Digest
	expect(t, s.run(t, api.JobRequest{Argv: []string{"cat"}, StdinBlob: digest}), api.StatusSucceeded, secret)
	s.other.call(t, "GET /v1/blobs/"+digest, "").refusal(t, api.CodeBlobNotFound)
	s.other.call(t, "POST /v1/jobs", `{"argv": ["cat"], "stdin_blob": "`+digest+`"}`).refusal(t, api.CodeBlobNotFound)
}

func TestCallerLearnsItsTenantAndNoSecret(t *testing.T) {
	me := decode[api.Me](t, shared(t).other.call(t, "GET /v1/me", ""))
	if me.Tenant != "other" || !strings.HasPrefix(me.NATSURL, "nats://127.0.0.1:") {
		t.Errorf("got %+v", me)
	}
}

func TestListPagesThroughJobsNewestFirst(t *testing.T) {
	s := shared(t)
	var all, failed []string
	for _, command := range []string{"false", "true", "false", "true", "true"} {
		id := s.other.run(t, api.JobRequest{Argv: []string{command}}).ID
		all = slices.Insert(all, 0, id)
		if command == "false" {
			failed = slices.Insert(failed, 0, id)
		}
	}
	for status, want := range map[api.Status][]string{"": all, api.StatusFailed: failed} {
		var got []string
		for options := (client.ListOptions{Status: status, Limit: 2}); len(got) < len(want); {
			page, err := s.other.List(t.Context(), options)
			testenv.Must(t, err)
			for _, job := range page.Jobs {
				got = append(got, job.ID)
			}
			options.Cursor = page.Next
			if page.Next == "" {
				break
			}
		}
		if !slices.Equal(got[:min(len(got), len(want))], want) {
			t.Errorf("status %q: got %v, want %v", status, got, want)
		}
	}
}
