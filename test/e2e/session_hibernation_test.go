package e2e

import (
	"net/http"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

func TestHibernationKeepsTheFilesAndTheNextJobIsToldWhatHasGone(t *testing.T) {
	next := sessionEvents(t, "sleeper")
	c := converse(t, `{"id": "sleeper", "key": "sleeper", "labels": {"user": "sleeper"}}`)
	c.prints(shell("echo kept > file; ln file link; echo system > /etc/note; rm /etc/issue; sleep 300 &"), "")
	c.prints(python("k = 7"), "")
	server := c.start(t, c.in(api.JobRequest{Argv: []string{"sleep", "300"}, Background: true}))
	c.becomes("POST /hibernate", "", api.SessionHibernated)
	c.becomes("POST /hibernate", "", api.SessionHibernated)
	if job := c.wait(t, server); job.Status != api.StatusCanceled || job.Error.Code != api.CodeSessionHibernated {
		t.Errorf("the background job is %+v", job.JobInfo)
	}
	for _, filter := range []string{"key=sleeper", "label=user%3Dsleeper", "state=hibernated&label=user%3Dsleeper"} {
		found := decode[api.SessionList](t, c.call(t, "GET /v1/sessions?"+filter, "")).Sessions
		if len(found) != 1 || found[0].State != api.SessionHibernated || found[0].Worker != "" || found[0].SavedAt == nil || found[0].ExpiresAt == nil {
			t.Errorf("%s lists %+v", filter, found)
		}
	}
	if found := decode[api.SessionList](t, c.call(t, "GET /v1/sessions?key=sleeper&state=active", "")).Sessions; len(found) != 0 {
		t.Errorf("it is listed as active: %+v", found)
	}
	c.call(t, "GET /v1/sessions?key=", "").refusal(t, api.CodeInvalidRequest)

	const look = "cat file /etc/note; stat -c %h link; ls /etc/issue 2>/dev/null; pgrep sleep; true"
	if !c.prints(shell(look), "kept\nsystem\n2\n").StateReset || c.prints(python("print('k' in dir())"), "False\n").Status != api.StatusSucceeded {
		t.Error("the first job after the wake was not told")
	}
	if c.prints(shell("echo more >> file"), "").StateReset {
		t.Error("a later job was told too")
	}
	c.ask("PATCH ", `{"idle_timeout_s": 0.05, "on_idle": "hibernate"}`)
	next("active/created", "hibernated/requested", "active/used", "hibernated/idle")
	if content, err := c.Files(c.id).ReadFile(t.Context(), "link", api.FileRange{}); err != nil || string(content) != "kept\nmore\n" {
		t.Errorf("a file call read %q, %v", content, err)
	}
	next("active/used", "hibernated/idle")
	c.ask("PATCH ", `{"ttl_s": 0.05}`)
	next("ended/ttl")
}

func TestSnapshotsHaveNamesAndShareTheirContent(t *testing.T) {
	c := converse(t, "{}")
	stored := func() int64 {
		return decode[api.Usage](t, c.call(t, "GET /v1/usage", "")).Storage[0].StoredBytes
	}
	c.prints(shell("head -c 16M /dev/urandom > large; echo first > file"), "")
	first := decode[api.Snapshot](t, c.ask("POST /snapshot", `{"name": "latest"}`))
	before := stored()
	c.prints(shell("echo second > file"), "")
	second := decode[api.Snapshot](t, c.ask("POST /snapshot", `{"name": "latest", "ttl_s": 0}`))
	fork := conversation{c.stack, t, decode[api.SessionList](t, c.ask("POST /fork", "{}")).Sessions[0].ID}
	fork.prints(shell("echo fork > file"), "")
	fork.becomes("POST /hibernate", "", api.SessionHibernated)
	if grown := stored() - before; first.Size < 16<<20 || grown > 2<<20 {
		t.Errorf("a snapshot of %d bytes was followed by %d more", first.Size, grown)
	}
	fork.becomes("DELETE ", "", api.SessionEnded)

	listed := decode[api.SnapshotList](t, c.call(t, "GET /v1/snapshots?session="+c.id, "")).Snapshots
	if len(listed) != 2 || listed[0].ID != second.ID || !listed[0].ExpiresAt.IsZero() || listed[1].Name != "" {
		t.Errorf("the snapshots are %+v", listed)
	}
	decode[api.Snapshot](t, c.call(t, "PATCH /v1/snapshots/"+first.ID, `{"ttl_s": 0.01}`))
	testenv.Eventually(t, "the first has expired", func() bool {
		return c.call(t, "GET /v1/snapshots/"+first.ID, "").status == http.StatusNotFound
	})
	expect(t, c.run(t, api.JobRequest{Shell: new("cat file; wc -c < large"), Snapshot: "latest"}), api.StatusSucceeded, "second\n16777216\n")
	decode[api.Snapshot](t, c.call(t, "DELETE /v1/snapshots/latest", ""))
}
