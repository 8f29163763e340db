//go:build linux

package chaos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

// callerPatience is far longer than any run of faults.
const callerPatience = 3 * time.Minute

// manner is how a caller deals with its job.
type manner int

const (
	runs manner = iota
	streams
	cancels
	resends
)

// job is a request, what its program does, and what its caller saw.
type job struct {
	request api.JobRequest
	manner  manner
	pause   time.Duration

	verdict        api.Status
	exitCode       int
	stdout, stderr string

	// seen has each final result that HTTP gave, and heard is when the first came.
	seen  []*api.Job
	heard time.Time
	// streamed is the stdout of each attempt, and streamEnd the stream's result.
	streamed  map[int]string
	streamEnd *api.JobInfo
	err       error
}

// These are too much for the ledger, and for one chunk and a result message.
var someLines, manyLines = fleet.Count(400), fleet.Count(60_000)

func newJob(f *fleet.Fleet, random *rand.Rand) *job {
	percent := func(n int) bool { return random.IntN(100) < n }
	word := fmt.Sprint(random.Uint64())
	j := &job{verdict: api.StatusSucceeded, stdout: word + "\n", pause: time.Duration(random.IntN(30)) * time.Millisecond}
	steps, stdin := []string{"print " + word}, ""
	switch {
	case percent(5):
		steps = append(steps, "sleep 400ms")
	case percent(30):
		steps = append(steps, "sleep 30ms")
	}
	switch {
	case percent(1):
		steps, j.stdout = append(steps, "count 60000"), j.stdout+manyLines
	case percent(15):
		steps, j.stdout = append(steps, "count 400"), j.stdout+someLines
	case percent(2):
		stdin = strings.Repeat(word, 4000) // becomes a blob
		steps, j.stdout = append(steps, "cat"), j.stdout+stdin
	}
	if percent(20) {
		j.verdict, j.exitCode, j.stderr = api.StatusFailed, 1+random.IntN(200), word+"\n"
		steps = append(steps, "warn "+word, fmt.Sprint("exit ", j.exitCode))
	}
	j.request = f.Job(steps...)
	j.request.Stdin, j.request.Idempotent = stdin, percent(20)
	if percent(5) {
		j.request.StartWithinS = 0.01 + random.Float64()
	}
	if percent(3) {
		j.request.Template = "brief"
	}
	if percent(10) {
		j.request.Priority = api.PriorityHigh
	}
	j.manner = []manner{runs, runs, runs, runs, runs, runs, streams, streams, cancels, resends}[random.IntN(10)]
	return j
}

// call does all that the job's caller does.
func (j *job) call(ctx context.Context, c *client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, callerPatience)
	defer cancel()
	note := func(result *api.Job, err error) error {
		if err == nil && result.Status.Final() {
			j.seen = append(j.seen, result)
			if len(j.seen) == 1 {
				j.heard = time.Now()
			}
		}
		return err
	}
	if j.manner == runs {
		return note(c.Run(ctx, j.request))
	}
	err := note(c.Submit(ctx, j.request))
	if err != nil {
		return err
	}
	time.Sleep(j.pause)
	switch j.manner {
	case streams:
		j.streamed = map[int]string{}
		j.streamEnd, err = c.Stream(ctx, j.request.ID, func(event api.OutputEvent) error {
			if event.Stream == api.Stdout {
				j.streamed[event.Attempt] += event.Data
			}
			return nil
		})
	case cancels:
		err = note(c.Cancel(ctx, j.request.ID))
	case resends:
		err = note(c.Submit(ctx, j.request))
	}
	if err != nil {
		return err
	}
	return note(c.Wait(ctx, j.request.ID))
}

// listener is a plain subscriber to all results. It also hears those that JetStream fails to store.
type listener struct {
	mu      sync.Mutex
	results map[string][]api.ResultMessage
}

func listen(t *testing.T, f *fleet.Fleet) *listener {
	l := &listener{results: map[string][]api.ResultMessage{}}
	_, err := f.Bus.Subscribe(api.ResultSubject("default", "*", "*"), func(message *nats.Msg) {
		var result api.ResultMessage
		if err := codec.Unmarshal(message.Data, &result); err != nil {
			t.Errorf("read %s: %v", message.Subject, err)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.results[result.ID] = append(l.results[result.ID], result)
	})
	testenv.Must(t, err)
	testenv.Must(t, f.Bus.Flush())
	return l
}

func (l *listener) heard(id string) []api.ResultMessage {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.results[id]
}
