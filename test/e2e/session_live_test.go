//go:build linux

package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

// liveSession is a session that ends with its test.
type liveSession struct {
	*stack
	t  *testing.T
	id string
}

func newLiveSession(t *testing.T) liveSession {
	s := shared(t)
	session, err := s.AcquireSession(t.Context(), api.SessionRequest{})
	testenv.Must(t, err)
	return s.adoptSession(t, session.ID)
}

func (s *stack) adoptSession(t *testing.T, id string) liveSession {
	t.Cleanup(func() { s.call(t, "DELETE /v1/sessions/"+id, "") })
	return liveSession{s, t, id}
}

// do runs a script to its end.
func (l liveSession) do(script string) *api.Job {
	l.t.Helper()
	return l.run(l.t, api.JobRequest{Session: l.id, Shell: &script})
}

// background returns a job's id as soon as it is accepted.
func (l liveSession) background(job api.JobRequest) string {
	l.t.Helper()
	job.Session, job.Background = l.id, true
	return l.submit(l.t, job)
}

// awaitOutput follows a job until it has printed the text.
func (l liveSession) awaitOutput(id, text string) {
	l.t.Helper()
	var printed string
	found := errors.New("found")
	job, err := l.Stream(l.t.Context(), id, func(e api.OutputEvent) error {
		printed += e.Data
		if strings.Contains(printed, text) {
			return found
		}
		return nil
	})
	if !errors.Is(err, found) {
		l.t.Fatalf("the job printed %q and not %q: %+v, %v", printed, text, job, err)
	}
}

func TestABackgroundJobIsListedFollowedAndFed(t *testing.T) {
	s := newLiveSession(t)
	id := s.background(shell(`read line; echo "got $line"; sha256sum`))
	stdin := "POST /v1/jobs/" + id + "/stdin"
	if fed := decode[api.Fed](t, s.call(t, stdin, "one\n")); *fed != (api.Fed{Bytes: 4}) {
		t.Errorf("got %+v", fed)
	}
	s.awaitOutput(id, "got one\n")
	expect(t, s.do("echo later"), api.StatusSucceeded, "later\n")
	running, err := s.SessionJobs(t.Context(), s.id, client.ListOptions{Status: api.StatusRunning})
	if err != nil || len(running.Jobs) != 1 || running.Jobs[0].ID != id || !running.Jobs[0].Background {
		t.Errorf("the running jobs are %+v, %v", running, err)
	}

	s.other.call(t, stdin, "theirs").refusal(t, api.CodeJobNotFound)
	s.other.call(t, stdin, "theirs", "Sandq-Tenant: default").refusal(t, api.CodeJobNotFound)
	s.call(t, stdin+"?close=maybe", "no").refusal(t, api.CodeInvalidRequest)
	data := make([]byte, 3<<20+1)
	_, _ = rand.Read(data)
	if fed, err := s.Feed(t.Context(), id, bytes.NewReader(data), true); err != nil || fed != int64(len(data)) {
		t.Fatalf("fed %d bytes, %v", fed, err)
	}
	expect(t, s.wait(t, id), api.StatusSucceeded, "got one\n"+strings.TrimPrefix(api.Digest(data), "sha256:")+"  -\n")
	s.call(t, stdin, "late").refusal(t, api.CodeJobNotRunning)
}

func TestOnlyAnOpenStdinOfASessionsJobCanBeFed(t *testing.T) {
	s := newLiveSession(t)
	given := s.background(api.JobRequest{Argv: []string{"sleep", "777"}, Stdin: "given"})
	s.call(t, "POST /v1/jobs/"+given+"/stdin", "more").refusal(t, api.CodeStdinClosed)
	s.call(t, "POST /v1/jobs/"+s.submit(t, shell("sleep 777"))+"/stdin", "x").refusal(t, api.CodeInvalidRequest)

	// A caller that is still sending hears of the job's end.
	body, feed := io.Pipe()
	defer feed.Close()
	go func() { _, _ = io.WriteString(feed, "line\n") }()
	r := whole(t, s.open(t, "POST /v1/jobs/"+s.background(shell("read line"))+"/stdin", body)) //nolint:bodyclose // whole closes it
	if !strings.Contains(string(r.body), string(api.CodeStdinClosed)) {                        // which comes a moment before the end
		r.refusal(t, api.CodeJobNotRunning)
	}
}

func TestSignalsReachAJobByNameOrNumber(t *testing.T) {
	s := newLiveSession(t)
	id := s.background(api.JobRequest{Argv: []string{"python3", "-uc", `
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("ready")
while True: print(signal.sigwait([signal.SIGUSR1]).name)`}})
	s.awaitOutput(id, "ready\n")
	line := "POST /v1/jobs/" + id + "/signal"
	s.other.call(t, line, `{"signal": "KILL"}`).refusal(t, api.CodeJobNotFound)
	for _, body := range []string{`{"signal": "SIGNOPE"}`, `{"signal": "0"}`, `{"signal": 65}`, `{}`} {
		s.call(t, line, body).refusal(t, api.CodeInvalidRequest)
	}
	if sent := decode[api.Signaled](t, s.call(t, line, `{"signal": 18}`)); sent.Number != 18 {
		t.Errorf("got %+v", sent)
	}
	testenv.Must(t, s.Signal(t.Context(), id, "sigusr1"))
	s.awaitOutput(id, "SIGUSR1\n")
	if got := s.sandq(t, "job", "signal", id, "15"); got.code != 0 {
		t.Fatalf("got %+v", got)
	}
	if job := s.wait(t, id); job.Status != api.StatusFailed || job.Signal == nil || *job.Signal != 15 {
		t.Errorf("got %+v", job)
	}
	s.call(t, line, `{"signal": "KILL"}`).refusal(t, api.CodeJobNotRunning)
}

// watcher is a terminal's output, which calls then once it holds the text.
type watcher struct {
	strings.Builder
	text string
	then func()
}

func (w *watcher) Write(p []byte) (int, error) {
	w.Builder.Write(p)
	if w.then != nil && strings.Contains(w.String(), w.text) {
		w.then()
		w.then = nil
	}
	return len(p), nil
}

func TestATerminalCanBeLeftAndJoinedAgain(t *testing.T) {
	s := newLiveSession(t)
	id := s.background(api.JobRequest{Shell: new("stty -echo; stty size; read line; echo $line; exit 7"), Terminal: &api.Terminal{Rows: 11, Cols: 22}})
	s.call(t, "GET /v1/jobs/"+id+"/terminal", "").refusal(t, api.CodeInvalidRequest)
	if _, err := s.other.Attach(t.Context(), id, client.Attachment{Output: io.Discard}); !isRefusal(err, api.CodeJobNotFound) {
		t.Errorf("another tenant got %v", err)
	}
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	if _, err := s.Attach(ctx, id, client.Attachment{Output: &watcher{text: "11 22", then: leave}}); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	keys := make(chan []byte, 1)
	keys <- []byte("again\r")
	for _, when := range []string{"while it runs", "after its end"} {
		var screen strings.Builder
		job, err := s.Attach(t.Context(), id, client.Attachment{Input: keys, Output: &screen})
		if err != nil || job.ExitCode == nil || *job.ExitCode != 7 || screen.String() != "11 22\r\nagain\r\n" {
			t.Errorf("%s: got %q, %+v, %v", when, screen.String(), job, err)
		}
	}
}

func isRefusal(err error, code api.Code) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.Code == code
}
