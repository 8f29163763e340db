//go:build linux

package e2e

import (
	"bufio"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

// subscriber reads a job's server-sent events without the Go client.
type subscriber struct {
	lines *bufio.Reader
	// What it has had so far.
	lastID  string
	streams map[api.Stream][]byte
	result  *api.JobInfo

	hangUp func()
}

func (c caller) subscribe(t *testing.T, id string) *subscriber {
	t.Helper()
	s := &subscriber{streams: map[api.Stream][]byte{}}
	s.connect(t, c, id)
	return s
}

// connect resumes after the last event.
func (s *subscriber) connect(t *testing.T, c caller, id string) {
	t.Helper()
	response := c.open(t, "GET /v1/jobs/"+id+"/events", nil, "Last-Event-ID: "+s.lastID) //nolint:bodyclose // hangUp closes it
	s.lines, s.hangUp = bufio.NewReader(response.Body), func() { _ = response.Body.Close() }
	t.Cleanup(s.hangUp)
	if kind := response.Header.Get("Content-Type"); response.StatusCode != 200 || kind != "text/event-stream" {
		t.Fatalf("got HTTP %d with %s", response.StatusCode, kind)
	}
}

// next takes in one event.
func (s *subscriber) next(t *testing.T) {
	t.Helper()
	fields := map[string]string{}
	for line := ""; line != "\n" || fields["event"] == ""; {
		var err error
		line, err = s.lines.ReadString('\n')
		testenv.Must(t, err)
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		fields[name] = value
	}
	switch fields["event"] {
	case "result":
		testenv.Must(t, json.Unmarshal([]byte(fields["data"]), &s.result))
	case "output":
		var e api.OutputEvent
		testenv.Must(t, json.Unmarshal([]byte(fields["data"]), &e))
		if have := len(s.streams[e.Stream]); e.Offset != int64(have) || e.Attempt != 1 || fields["id"] == "" {
			t.Fatalf("event %q of attempt %d is at %d, after %d bytes of %s", fields["id"], e.Attempt, e.Offset, have, e.Stream)
		}
		s.lastID, s.streams[e.Stream] = fields["id"], append(s.streams[e.Stream], e.Raw()...)
	default:
		t.Fatalf("got %v", fields)
	}
}

// expect reads to the end, where the result must follow exactly this output.
func (s *subscriber) expect(t *testing.T, status api.Status, stdout, stderr string) {
	t.Helper()
	for s.result == nil {
		s.next(t)
	}
	if rest, err := io.ReadAll(s.lines); err != nil || len(rest) != 0 {
		t.Errorf("after the result came %.100q, %v", rest, err)
	}
	gotOut, gotErr := string(s.streams[api.Stdout]), string(s.streams[api.Stderr])
	if s.result.Status != status || gotOut != stdout || gotErr != stderr || s.result.StdoutBytes != int64(len(stdout)) {
		t.Errorf("streamed %.60q (%d bytes) and %.60q, then %+v; want %.60q (%d bytes) and %.60q", gotOut, len(gotOut), gotErr, s.result, stdout, len(stdout), stderr)
	}
}

func TestOutputIsLiveAndResumesAfterAnyEvent(t *testing.T) {
	s := shared(t)
	id := s.start(t, shell("echo one; echo two >&2; sleep 777"))
	first := s.subscribe(t, id)
	for range 2 { // both come while the job runs
		first.next(t)
		first.hangUp()
		first.connect(t, s.caller, id)
	}
	_, err := s.Cancel(t.Context(), id)
	testenv.Must(t, err)
	first.expect(t, api.StatusCanceled, "one\n", "two\n")

	id = s.submit(t, shell("seq 200000; seq 100000 >&2"))
	second := s.subscribe(t, id)
	for second.next(t); second.result == nil; second.next(t) {
		second.hangUp()
		second.connect(t, s.caller, id)
	}
	second.expect(t, api.StatusSucceeded, seq(200000)[:1<<20], seq(100000))
}
