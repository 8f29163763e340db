//go:build linux

package verdict

import (
	"context"
	"time"

	"github.com/sandq/sandq/api"
)

// AwaitStop watches a job until done is closed, and then returns "". It returns early, with the status
// that the job is to get, if the job must be stopped: because ctx has ended, because the job has used
// its CPU time, or because its timeout passed slack ago.
func AwaitStop(ctx context.Context, done <-chan struct{}, limits api.Limits, slack time.Duration, cpuTime func() (time.Duration, error)) api.Status {
	var late, check <-chan time.Time
	if limits.TimeoutS != 0 {
		late = time.After(api.Seconds(limits.TimeoutS) + slack)
	}
	budget := api.Seconds(limits.CPUTimeS)
	for left := budget; budget == 0 || left > 0; {
		if budget != 0 {
			// The job cannot use what is left much sooner than this.
			check = time.After(max(time.Duration(float64(left)/(limits.CPUs+1)), 2*time.Millisecond))
		}
		select {
		case <-done:
			return ""
		case <-ctx.Done():
			return api.StatusCanceled
		case <-late:
			return api.StatusTimedOut
		case <-check:
		}
		if used, err := cpuTime(); err == nil {
			left = budget - used
		}
	}
	return api.StatusTimedOut
}
