//go:build linux

package verdict

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
)

func TestStatusFollowsFromTheExit(t *testing.T) {
	limits := api.Limits{TimeoutS: 2, CPUTimeS: 1, MemoryMB: 64}
	for name, c := range map[string]struct {
		exit   wire.Exit
		cpu    time.Duration
		status api.Status
		code   int
	}{
		"success":                    {wire.Exit{}, 0, api.StatusSucceeded, 0},
		"failure":                    {wire.Exit{Code: 3}, 0, api.StatusFailed, 3},
		"signal":                     {wire.Exit{Signal: 11}, 0, api.StatusFailed, 139},
		"timeout":                    {wire.Exit{Signal: 9, TimedOut: true}, 0, api.StatusTimedOut, 137},
		"cancel":                     {wire.Exit{Signal: 9, Killed: true}, 0, api.StatusCanceled, 137},
		"kill for CPU time":          {wire.Exit{Signal: 9, Killed: true}, time.Second, api.StatusTimedOut, 137},
		"success after its CPU time": {wire.Exit{}, time.Second, api.StatusTimedOut, 0},
	} {
		if got := Of(&c.exit, limits, c.cpu); got.Status != c.status || got.ExitCode != c.code {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestGuestsFiguresAreBounded(t *testing.T) {
	got := Of(&wire.Exit{Code: 0x101, Wall: time.Hour, MaxRSS: 1 << 50}, api.Limits{TimeoutS: 1, MemoryMB: 64}, 0)
	if got.ExitCode != 1 || got.Wall != time.Second+KillGrace || got.PeakMemory != 64<<20 {
		t.Errorf("got %+v", got)
	}
}

func TestAwaitStopReturnsAtTheFirstCause(t *testing.T) {
	const never = time.Hour
	for name, c := range map[string]struct {
		limits       api.Limits
		cancel, done time.Duration
		want         api.Status
		after        time.Duration
	}{
		"the job ends": {api.Limits{TimeoutS: 5}, never, time.Second, "", time.Second},
		"cancel":       {api.Limits{TimeoutS: 5}, time.Second, never, api.StatusCanceled, time.Second},
		"timeout":      {api.Limits{TimeoutS: 5}, never, never, api.StatusTimedOut, 6 * time.Second},
		"no timeout":   {api.Limits{}, never, time.Minute, "", time.Minute},
		"CPU time":     {api.Limits{TimeoutS: 5, CPUTimeS: 2, CPUs: 1}, never, never, api.StatusTimedOut, 2 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.cancel)
			defer cancel()
			job, end := context.WithTimeout(t.Context(), c.done)
			defer end()
			began := time.Now()
			spinning := func() (time.Duration, error) { return time.Since(began), nil }
			got := AwaitStop(ctx, job.Done(), c.limits, time.Second, spinning)
			if after := time.Since(began).Truncate(10 * time.Millisecond); got != c.want || after != c.after {
				t.Errorf("%s: got %q after %s", name, got, after)
			}
		})
	}
}
