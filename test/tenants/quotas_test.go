//go:build linux

package tenants_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

func wantQuota(t *testing.T, refusal api.Error, rule string, limit float64) {
	t.Helper()
	if refusal.Details.Rule != rule || refusal.Details.Limit != limit {
		t.Errorf("got %+v, want %s of %g", refusal, rule, limit)
	}
}

func TestQueuedJobsStopAtTheQuotaButRepeatsDoNot(t *testing.T) {
	c, free := member(t, "queued"), fillSlots(t)
	job := func(n int) string { return fmt.Sprintf(`{"id": "job-%d", "shell": "true"}`, n) }
	for n := range 5 {
		c.accepted("POST /v1/jobs", job(n))
	}
	wantQuota(t, c.at(second).refused(api.CodeQuotaExceeded, "POST /v1/jobs", job(5)), "max_queued", 5)
	c.accepted("POST /v1/jobs", job(0))
	c.refused(api.CodeJobNotFound, "GET /v1/jobs/job-5", "")
	member(t, "neighbour").submit(shell("true"))

	c.accepted("POST /v1/jobs/job-4/cancel", "")
	c.accepted("POST /v1/batches", `{"id": "b"}`)
	const first = `{"line": 1, "job": {"shell": "true"}}`
	wantQuota(t, c.refused(api.CodeQuotaExceeded, "POST /v1/batches/b/rows", `{"rows": [`+first+`, {"line": 2, "job": {"shell": "true"}}]}`), "max_queued", 5)
	c.accepted("POST /v1/batches/b/rows", `{"rows": [`+first+`]}`) // there was room for it
	free()
	must(c.CloseBatch(t.Context(), "b"))(t)
	if rows := c.results("b"); len(rows) != 1 {
		t.Errorf("the batch has %d rows", len(rows))
	}
}

func TestBatchLargerThanTheQuotaFinishes(t *testing.T) {
	const rows = 23
	stdout, stderr, err := member(t, "queued").sandq(strings.Repeat(`{"shell": "true"}`+"\n", rows), "batch", "run", "-", "-o", "-")
	if got := strings.Count(stdout, `"status":"succeeded"`); err != nil || got != rows || !strings.Contains(stderr, "waiting: the tenant has its quota of 5") {
		t.Errorf("%d rows succeeded: %v, %s", got, err, stderr)
	}
}

func TestClientWaitsForItsTurnPastItsPatience(t *testing.T) {
	c, waits := member(t, "paced"), 0
	hurried := must(client.New(client.Config{
		URL: c.url, Token: c.token, HTTPClient: &http.Client{Transport: transport}, Patience: 20 * time.Millisecond, OnRetry: func(*api.Error) { waits++ },
	}))(t)
	for waits < 5 {
		must(hurried.Me(t.Context()))(t)
	}
}

func TestRateRefusesAllButRepeats(t *testing.T) {
	// Each dispatcher has a bucket of its own, with room for one request in 100 seconds.
	c, ctx := member(t, "hasty"), t.Context()
	const job = `{"id": "once", "shell": "true"}`
	c.accepted("POST /v1/jobs?wait=5m", job)
	c.at(second).accepted("POST /v1/batches", `{"id": "once"}`)
	for line, body := range map[string]string{
		"GET /v1/me": "", "POST /v1/jobs": `{"shell": "true"}`, "POST /v1/batches": `{}`, "POST /v1/sessions": `{}`,
		"POST /v1/batches/once/rows": `{"rows": [{"line": 1, "job": {"shell": "true"}}]}`, "POST /sandboxfusion/" + c.token + "/run_code": `{"code": "", "language": "python"}`,
	} {
		wantQuota(t, c.refused(api.CodeRateLimited, line, body), "requests_per_s", 0.01)
	}
	c.accepted("POST /v1/jobs", job)
	c.accepted("POST /v1/batches", `{"id": "once"}`)
	must(member(t, "hasty", api.ScopeAdmin).ListTokens(ctx, "hasty"))(t)
}

func TestSessionsStopAtTheDefaultQuotaAndOwnParkedOnesMakeWay(t *testing.T) {
	c, neighbour, ctx := member(t, "unnamed"), member(t, "neighbour"), t.Context()
	older := neighbour.session(api.SessionRequest{})
	must(neighbour.ReleaseSession(ctx, older))(t)
	first, kept := c.session(api.SessionRequest{ID: "first"}), c.session(api.SessionRequest{Key: "kept"})
	wantQuota(t, c.refused(api.CodeQuotaExceeded, "POST /v1/sessions", `{}`), "max_sessions", 2)
	wantQuota(t, c.refused(api.CodeQuotaExceeded, "POST /v1/sessions/first/fork", `{}`), "max_sessions", 2)
	c.accepted("POST /v1/sessions", `{"id": "first"}`)
	c.accepted("POST /v1/sessions", `{"key": "kept"}`)

	must(c.ReleaseSession(ctx, first))(t)
	c.session(api.SessionRequest{})
	if own, theirs := must(c.GetSession(ctx, first))(t), must(neighbour.GetSession(ctx, older))(t); own.Reason != api.ReasonEvicted || theirs.State != api.SessionParked {
		t.Errorf("its own is %+v, and the neighbour's %+v", own, theirs)
	}
	must(c.DeleteSession(ctx, kept))(t)
	c.session(api.SessionRequest{})
}

func TestStoredBytesStopAtTheQuotaButAcceptedJobsKeepTheirOutputs(t *testing.T) {
	c := member(t, "stored")
	put := func(letter string, size int) (line, body string) {
		body = strings.Repeat(letter, size)
		return "PUT /v1/blobs/" + api.Digest([]byte(body)), body
	}
	refusal := func(line, body string) api.Error { return c.refused(api.CodeQuotaExceeded, line, body) }
	c.accepted(put("a", 600<<10))
	if over, never := refusal(put("b", 600<<10)), refusal(put("b", 3<<20)); !over.Retryable || never.Retryable {
		t.Errorf("got %+v and %+v", over, never)
	}
	c.accepted(put("c", 400<<10))
	session := c.session(api.SessionRequest{})
	c.accepted("POST /v1/batches", `{"id": "b"}`)
	writer := shell("head -c 100000 /dev/urandom >out")
	writer.ID, writer.Outputs = "writer", []string{"out"}
	if job := must(c.Run(t.Context(), writer))(t); job.Outputs["out"].Blob == "" {
		t.Fatalf("got %+v", job)
	}
	testenv.Eventually(t, "new jobs are refused", func() bool { return c.call("POST /v1/jobs", `{"shell": "true"}`).status != http.StatusOK })
	wantQuota(t, refusal("POST /v1/jobs", `{"shell": "true"}`), "max_stored_mb", 1)
	refusal("POST /v1/sessions/"+session+"/snapshot", "")
	c.accepted("POST /v1/batches/b/rows", `{"rows": [{"line": 1, "job": {"shell": "true"}}]}`) // a row waits instead
	must(c.Run(t.Context(), writer))(t)
	c.accepted(put("a", 600<<10))

	c.accepted("DELETE /v1/jobs/writer", "")
	must(c.CloseBatch(t.Context(), "b"))(t)
	if rows := c.results("b"); len(rows) != 1 || rows[0].Status != api.StatusSucceeded {
		t.Errorf("with room again, the batch has %+v", rows)
	}
}

func TestHighPriorityCanBeWithheld(t *testing.T) {
	const job = `{"shell": "true", "priority": "high"}`
	c := member(t, "queued")
	c.refused(api.CodePriorityNotAllowed, "POST /v1/jobs", job)
	c.accepted("POST /v1/batches", `{"id": "urgent", "defaults": {"priority": "high"}}`)
	c.refused(api.CodePriorityNotAllowed, "POST /v1/batches/urgent/rows", `{"rows": [{"line": 1, "job": {"shell": "true"}}]}`)
	member(t, "neighbour").accepted("POST /v1/jobs?wait=5m", job)
}

func TestBusyTenantsShareTheFleetByWeight(t *testing.T) {
	heavy, light := member(t, "heavy"), member(t, "neighbour")
	free := fillSlots(t)
	first, later := light.batch(60, "true"), heavy.batch(60, "true")
	free()
	jobs := slices.Concat(light.results(first), heavy.results(later))
	slices.SortFunc(jobs, func(a, b *api.Job) int { return a.FinishedAt.Compare(*b.FinishedAt) })
	// The light tenant came first, and so has the few tickets that were free. Equal weights would give 30.
	share := len(slices.DeleteFunc(jobs[:60], func(job *api.Job) bool { return job.Batch != later }))
	t.Logf("the heavy tenant had %d of the first 60 jobs", share)
	if share < 38 || share > 49 {
		t.Error("want about 45")
	}
}

func TestCappedTenantLeavesTheOtherSlotsFree(t *testing.T) {
	c := member(t, "capped")
	running, waiting := c.start(shell("sleep 600")), c.submit(shell("true"))
	for range 3 {
		must(member(t, "neighbour").Run(t.Context(), shell("true")))(t)
	}
	if status := c.status(waiting); status != api.StatusQueued {
		t.Errorf("the job above the cap is %s", status)
	}
	must(c.Cancel(t.Context(), running))(t)
	testenv.Eventually(t, "the second job has run", func() bool { return c.status(waiting) == api.StatusSucceeded })
}
