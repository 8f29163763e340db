//go:build linux

package chaos_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

const (
	startedTwice = "is not idempotent, but started"
	maxAttempts  = 3
)

// check returns every broken promise. Leaks are found as the fleet stops.
func (r *run) check() (violations []string) {
	f := r.fleet
	violations = r.checkSessions()
	f.Eventually("the outbox is empty", func() bool {
		waiting, err := f.Ledger.Exists(f.Context(), "sandq:outbox").Result()
		return err == nil && waiting == 0
	})
	// A start that comes after its job's result must be counted too.
	for _, w := range f.Workers {
		w.Terminate()
	}
	for _, w := range f.Workers {
		w.AwaitEnd()
	}
	stored := f.Published()
	for _, j := range r.jobs {
		id := j.request.ID
		complain := func(format string, args ...any) {
			violations = append(violations, "job "+id+" "+fmt.Sprintf(format, args...))
		}
		starts := f.Starts(id)
		if starts > 1 && !j.request.Idempotent {
			complain(startedTwice+" %d times", starts)
		}
		if j.err != nil {
			complain("has no result: %v", j.err)
			continue
		}
		if len(stored[id]) == 0 {
			complain("has no result on NATS")
		}
		last, err := f.Client.Get(r.t.Context(), id)
		testenv.Must(r.t, err)
		j.checkStarts(last, starts, complain)
		j.checkOutcome(last, complain)
		j.checkCopies(last, slices.Concat(stored[id], r.listener.heard(id)), complain)
	}
	return violations
}

type complaint func(format string, args ...any)

func (j *job) checkStarts(result *api.Job, starts int, complain complaint) {
	least, most := 0, 1
	if j.request.Idempotent {
		most = maxAttempts
	}
	switch status := result.Status; {
	case status.Verdict():
		least = 1
	case status == api.StatusError, status == api.StatusExpired:
		most = 0
	}
	if starts < least || starts > result.Attempts || result.Attempts > most {
		complain("is %s with %d attempts, and started %d times", result.Status, result.Attempts, starts)
	}
	if result.Error != nil && result.Error.Retryable && starts > 0 && !j.request.Idempotent {
		complain("has started, but is called safe to submit again")
	}
}

func (j *job) checkOutcome(result *api.Job, complain complaint) {
	var explained bool
	switch result.Status {
	case j.verdict:
		explained = result.ExitCode != nil && *result.ExitCode == j.exitCode && result.Error == nil
	case api.StatusCanceled:
		explained = j.manner == cancels
	case api.StatusExpired:
		explained = j.request.StartWithinS > 0 && result.FinishedAt.Sub(result.CreatedAt) >= api.Seconds(j.request.StartWithinS-0.001)
	case api.StatusLost:
		explained = result.Error != nil && result.Attempts > 0 && result.ExitCode == nil &&
			(!j.request.Idempotent || result.Attempts == maxAttempts || j.manner == cancels || j.request.StartWithinS > 0 || result.Error.Code == api.CodeSandboxFailed)
	case api.StatusError: // every job here can start, unless it meets several faults of containerd
		explained = result.Error != nil && result.Error.Code == api.CodeSandboxFailed
	}
	if !explained {
		complain("should exit %d, but is %s", j.exitCode, describe(&result.JobInfo))
	}
	whole := result.Status.Verdict() && !result.OutputLost
	if !agrees(result.Stdout, j.stdout, whole) || !agrees(result.Stderr, j.stderr, whole) || int64(len(result.Stdout)) != result.StdoutBytes {
		complain("has the wrong output, %.60q and %.60q: %s", result.Stdout, result.Stderr, describe(&result.JobInfo))
	}
	for attempt, text := range j.streamed {
		if !agrees(text, j.stdout, false) {
			complain("streamed %.60q in attempt %d", text, attempt)
		}
	}
	if j.manner == streams && !strings.HasPrefix(j.streamed[result.Attempts], result.Stdout) {
		complain("streamed %d of its %d bytes", len(j.streamed[result.Attempts]), len(result.Stdout))
	}
}

func (j *job) checkCopies(result *api.Job, messages []api.ResultMessage, complain complaint) {
	want := describe(&result.JobInfo)
	compare := func(source string, info *api.JobInfo, sameOutput bool) {
		if got := describe(info); got != want || !sameOutput {
			complain("has two results:\n%s from %s, and later\n%s", got, source, want)
		}
	}
	for _, seen := range j.seen {
		compare("HTTP", &seen.JobInfo, seen.Stdout == result.Stdout && seen.Stderr == result.Stderr)
	}
	if j.streamEnd != nil {
		compare("its stream", j.streamEnd, true)
	}
	for _, m := range messages {
		compare("NATS", &m.JobInfo, agrees(string(m.Stdout), result.Stdout, m.OutputComplete) && agrees(string(m.Stderr), result.Stderr, m.OutputComplete))
	}
}

// agrees reports whether got is the start of want, or all of it if it should be whole.
func agrees(got, want string, whole bool) bool {
	return got == want || !whole && strings.HasPrefix(want, got)
}

func describe(info *api.JobInfo) string {
	plain := *info
	plain.CreatedAt = plain.CreatedAt.UTC()
	if plain.FinishedAt != nil {
		plain.FinishedAt = new(plain.FinishedAt.UTC())
	}
	text, _ := json.Marshal(plain)
	return string(text)
}
