//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/testenv"
)

// ask sends a request whose path is relative to the session's.
func (c conversation) ask(line, body string) reply {
	return c.call(c.t, strings.Replace(line, " ", " /v1/sessions/"+c.id, 1), body)
}

// becomes sends a request that must return the session in this state.
func (c conversation) becomes(line, body string, state api.SessionState) {
	c.t.Helper()
	session := decode[api.Session](c.t, c.ask(line, body))
	if session.State != state {
		c.t.Fatalf("%s got %+v, want it %s", line, session, state)
	}
}

// sessionEvents subscribes, and returns a check of the next events, each written as "state/reason".
func sessionEvents(t *testing.T, id string) func(want ...string) {
	s := shared(t)
	conn, err := nats.Connect(s.dev.NATSURL)
	testenv.Must(t, err)
	t.Cleanup(conn.Close)
	events, err := conn.SubscribeSync(api.SessionSubject(s.tenant, id))
	testenv.Must(t, err)
	testenv.Must(t, conn.Flush())
	return func(want ...string) {
		t.Helper()
		for _, word := range want {
			msg, err := events.NextMsg(90 * time.Second)
			testenv.Must(t, err)
			var event api.SessionMessage
			testenv.Must(t, codec.Unmarshal(msg.Data, &event))
			if event.V != 1 || event.ID != id || string(event.State)+"/"+string(event.Reason) != word {
				t.Fatalf("got the event %+v, want %s", event, word)
			}
		}
	}
}

// awaitIdleTimeout returns once an idle timeout that starts now has paused another
// session. Timers fire in order, so any of that length that was running has fired too.
func awaitIdleTimeout(t *testing.T, seconds float64) {
	t.Helper()
	other := converse(t, fmt.Sprintf(`{"idle_timeout_s": %v}`, seconds))
	testenv.Eventually(t, "another session has idled", func() bool {
		return decode[api.Session](t, other.ask("GET ", "")).State == api.SessionPaused
	})
}

// outlastsIdleTimeout runs a job that waits until an idle timeout has passed, and then runs script.
func (c conversation) outlastsIdleTimeout(seconds float64, script, stdout string) {
	c.t.Helper()
	id := c.start(c.t, c.in(within(60, shell("until [ -e go ]; do sleep 0.01; done; "+script))))
	awaitIdleTimeout(c.t, seconds)
	_, err := c.Files(c.id).WriteFile(c.t.Context(), "go", nil, client.WriteOptions{})
	testenv.Must(c.t, err)
	expect(c.t, c.wait(c.t, id), api.StatusSucceeded, stdout)
}

func TestLifetimeKeyGivesOneSessionUntilItIsDead(t *testing.T) {
	s := shared(t)
	const request = `{"key": "user 7/ü"}`
	replies := make([]reply, 6)
	var group sync.WaitGroup
	for i := range replies {
		group.Go(func() { replies[i] = s.call(t, "POST /v1/sessions", request) })
	}
	group.Wait()
	c, created := converse(t, request), 0
	for _, r := range replies {
		if session := decode[api.Session](t, r); session.ID != c.id || session.Workdir != "/work" {
			t.Errorf("got %+v, want the session %s once it is ready", session, c.id)
		} else if session.Created {
			created++
		}
	}
	if created != 1 {
		t.Errorf("%d calls say that they made the session", created)
	}
	c.prints(shell("echo kept > file"), "")
	s.call(t, "POST /v1/sessions", `{"key": "user 7/ü", "template": "polyglot"}`).refusal(t, api.CodeKeyConflict)
	s.other.call(t, "GET /v1/sessions/"+c.id, "").refusal(t, api.CodeSessionNotFound)
	c.becomes("POST /release", "", api.SessionParked)
	if parked := decode[api.SessionList](t, s.call(t, "GET /v1/sessions?state=parked", "")).Sessions; len(parked) != 1 || parked[0].ID != c.id {
		t.Errorf("the parked sessions are %+v", parked)
	}
	converse(t, request).prints(shell("cat file"), "kept\n")

	c.becomes("DELETE ", "", api.SessionEnded)
	c.becomes("DELETE ", "", api.SessionEnded)
	for _, line := range []string{"PATCH ", "POST /release", "POST /pause", "POST /resume", "POST /snapshot", "POST /fork"} {
		c.ask(line, "{}").refusal(t, api.CodeSessionEnded)
	}
	s.call(t, "POST /v1/jobs", `{"shell": "true", "session": "`+c.id+`"}`).refusal(t, api.CodeSessionEnded)
	if next := decode[api.Session](t, s.call(t, "POST /v1/sessions", request)); !next.Created || next.Replaced != c.id {
		t.Errorf("got %+v in place of %s", next, c.id)
	}
	converse(t, request).prints(shell("ls"), "")
}

func TestLifetimeIdlePausesAJobWakesAndTheTTLEnds(t *testing.T) {
	next := sessionEvents(t, "clocks")
	c := converse(t, `{"id": "clocks"}`)
	c.prints(shell("sleep 300 &"), "")
	c.becomes("POST /pause", "", api.SessionPaused)
	c.becomes("POST /resume", "", api.SessionActive)
	c.ask("PATCH ", `{"idle_timeout_s": 0.05}`)
	next("active/created", "paused/requested", "active/requested", "paused/idle")
	c.outlastsIdleTimeout(0.05, "pgrep -fc '^sleep 300'", "1\n")
	next("active/used", "paused/idle")
	c.becomes("PATCH ", `{"ttl_s": 0.05}`, api.SessionPaused)
	next("ended/ttl")
	c.call(t, "POST /v1/sessions", `{"id": "clocks"}`).refusal(t, api.CodeSessionEnded)
}

func TestLifetimeBackgroundJobKeepsASessionFromIdling(t *testing.T) {
	next := sessionEvents(t, "busy")
	c := converse(t, `{"id": "busy", "on_idle": "kill", "limits": {"timeout_s": 0.05}}`)
	server := c.start(t, c.in(api.JobRequest{Argv: []string{"sleep", "300"}, Background: true}))
	c.becomes("PATCH ", `{"idle_timeout_s": 0.01}`, api.SessionActive)
	c.becomes("POST /pause", "", api.SessionPaused)
	c.becomes("POST /resume", "", api.SessionActive)
	expect(t, c.do(shell("sleep 300")), api.StatusTimedOut, "")
	awaitIdleTimeout(t, 0.01)
	c.prints(within(60, shell("echo done")), "done\n")
	if running := decode[api.JobList](t, c.ask("GET /jobs?status=running", "")).Jobs; len(running) != 1 || running[0].ID != server {
		t.Errorf("the running jobs are %+v", running)
	}
	c.call(t, "POST /v1/jobs/"+server+"/cancel", "")
	next("active/created", "paused/requested", "active/requested", "ended/idle")
}

func TestLifetimeForksAndSnapshotsHaveTheFilesButNotTheProcesses(t *testing.T) {
	c := converse(t, `{"key": "source", "env": {"A": "kept"}}`)
	c.prints(shell("echo first > file; sleep 300 &"), "")
	snapshot := decode[api.Snapshot](t, c.ask("POST /snapshot", ""))
	c.prints(shell("echo second >> file"), "")
	c.ask("POST /fork", `{"keys": ["left", "source"]}`).refusal(t, api.CodeKeyConflict)
	const request = `{"id": "once", "keys": ["left", "right"]}`
	forks := decode[api.SessionList](t, c.ask("POST /fork", request)).Sessions
	again := decode[api.SessionList](t, c.ask("POST /fork", request)).Sessions
	if len(forks) != 2 || !slices.EqualFunc(forks, again, func(a, b api.Session) bool { return a.ID == b.ID }) {
		t.Fatalf("got %+v, and then %+v", forks, again)
	}
	const look = "cat file; echo $A; echo more >> file; pgrep sleep; true"
	for _, fork := range forks {
		converse(t, `{"key": "`+fork.Key+`"}`).prints(shell(look), "first\nsecond\nkept\n")
	}
	c.becomes("DELETE ", "", api.SessionEnded)

	converse(t, `{"snapshot": "`+snapshot.ID+`"}`).prints(shell(look), "first\nkept\n")
	job := `{"shell": "` + look + `", "snapshot": "` + snapshot.ID + `"}`
	b := openBatch(t, c.caller, "{}")
	b.do("POST /rows", rowsBody(job, job))
	b.finish()
	for _, ended := range append(b.results("").Jobs, *decode[api.Job](t, c.call(t, "POST /v1/jobs?wait=90s", job))) {
		expect(t, &ended, api.StatusSucceeded, "first\nkept\n")
	}
	c.other.call(t, "POST /v1/jobs", job).refusal(t, api.CodeSnapshotNotFound)
	decode[api.Snapshot](t, c.call(t, "DELETE /v1/snapshots/"+snapshot.ID, ""))
	c.call(t, "GET /v1/snapshots/"+snapshot.ID, "").refusal(t, api.CodeSnapshotNotFound)
}

func TestLifetimeRequestsThatCannotBeMetSayWhy(t *testing.T) {
	s := shared(t)
	for request, code := range map[string]api.Code{
		`{"ttl_s": -1}`:                      api.CodeInvalidRequest,
		`{"template": "none"}`:               api.CodeUnknownTemplate,
		`{"template": "batch-unserved"}`:     api.CodeSessionsFull,
		`{"snapshot": "none"}`:               api.CodeSnapshotNotFound,
		`{"user": "no-such-user"}`:           api.CodeUnknownUser,
		`{"limits": {"memory_mb": 9000000}}`: api.CodeLimitExceeded,
	} {
		s.call(t, "POST /v1/sessions", request).refusal(t, code)
	}
	s.call(t, "POST /v1/jobs", `{"shell": "true", "session": "none"}`).refusal(t, api.CodeSessionNotFound)
	openBatch(t, s.caller, "{}").call("POST /rows", rowsBody(`{"shell": "true", "session": "none"}`)).refusal(t, api.CodeInvalidRequest)
}
