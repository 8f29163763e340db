package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/testenv"
)

func TestWaitingJobsOfSessionsHoldUpNobody(t *testing.T) {
	waiting := converse(t, "{}")
	ids := []string{waiting.start(t, waiting.in(shell("until [ -e go ]; do sleep 0.05; done")))}
	for range slots {
		job := shell("until [ -e go ]; do sleep 0.05; done")
		job.Parallel = true
		ids = append(ids, waiting.start(t, waiting.in(job)))
	}
	converse(t, "{}").prints(shell("echo other session"), "other session\n")
	expect(t, waiting.run(t, shell("echo no session")), api.StatusSucceeded, "no session\n")

	limited := within(0.1, shell("sleep 300"))
	limited.Parallel = true
	expect(t, waiting.do(limited), api.StatusTimedOut, "")
	waiting.prints(api.JobRequest{Code: new("open('go', 'w').close()"), Parallel: true}, "")
	for _, id := range ids {
		expect(t, waiting.wait(t, id), api.StatusSucceeded, "")
	}
}

func TestABackendFollowsOneSessionsResultsAndCatchesUp(t *testing.T) {
	c := converse(t, "{}")
	conn, err := nats.Connect(c.dev.NATSURL)
	testenv.Must(t, err)
	defer conn.Close()
	results, err := conn.SubscribeSync(decode[api.Session](t, c.ask("GET ", "")).ResultsSubject)
	testenv.Must(t, err)
	testenv.Must(t, conn.Flush())

	converse(t, "{}").prints(shell("echo other"), "other\n")
	first := c.prints(shell("echo first"), "first\n")
	msg, err := results.NextMsg(90 * time.Second)
	testenv.Must(t, err)
	var result api.ResultMessage
	if testenv.Must(t, codec.Unmarshal(msg.Data, &result)); result.ID != first.ID || string(result.Stdout) != "first\n" {
		t.Errorf("the subject got %+v", result)
	}

	read := func(cursor string, want ...string) string {
		t.Helper()
		page, err := c.Results(t.Context(), client.EndedOptions{Session: c.id, Cursor: cursor})
		testenv.Must(t, err)
		var got []string
		for _, job := range page.Jobs {
			got = append(got, job.Stdout)
		}
		if !slices.Equal(got, want) {
			t.Errorf("after the cursor %q came %q, want %q", cursor, got, want)
		}
		return page.Next
	}
	cursor := read("", "first\n")
	c.prints(shell("echo second"), "second\n")
	c.prints(shell("echo third"), "third\n")
	read(read(cursor, "second\n", "third\n"))
}
