package main

import (
	"context"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

// waitingPoll is how often a job is asked why it waits.
const waitingPoll = 2 * time.Second

// follow copies a job's output to the console until the job is final.
func follow(ctx context.Context, c *client.Client, out *console, id string) (*api.JobInfo, error) {
	attempt := 1
	noteAttempt := func(n int) {
		if n > attempt {
			attempt = n
			out.note("the job was started again after a failure of sandq's own; its output starts over with attempt %d", n)
		}
	}
	job, err := c.Stream(ctx, id, func(e api.OutputEvent) error {
		noteAttempt(e.Attempt)
		return out.write(e.Stream, e.Raw())
	})
	if err == nil {
		noteAttempt(job.Attempts)
	}
	return job, err
}

// noteWaiting notes each new reason why a job waits, until it is final.
func noteWaiting(ctx context.Context, c *client.Client, out *console, job *api.JobInfo) {
	for noted := ""; !job.Status.Final(); {
		if job.Waiting != "" && job.Waiting != noted {
			noted = job.Waiting
			out.note("waiting: %s", noted)
		}
		select {
		case <-time.After(waitingPoll):
		case <-ctx.Done():
			return
		}
		var err error
		if job, err = c.Info(ctx, job.ID); err != nil {
			return // whoever awaits the result reports the fault
		}
	}
}

// noteResult says what a final job's output does not show.
func (c *console) noteResult(job *api.JobInfo) {
	if job.StdoutTruncated {
		c.note("stdout was truncated to %d bytes; see --output-bytes and --keep", job.StdoutBytes)
	}
	if job.StderrTruncated {
		c.note("stderr was truncated to %d bytes; see --output-bytes and --keep", job.StderrBytes)
	}
	if job.OutputDeleted {
		c.note("the output was deleted, on request or after the job's retention")
	} else if job.OutputLost {
		c.note("some of the output was lost through a failure of sandq's own")
	}
	switch build := job.Build; {
	case build != nil && build.Status != api.StatusSucceeded && job.Status.Verdict():
		c.noteBuild(build)
	case job.Error != nil:
		c.note("job %s ended with the status %s: %v", job.ID, job.Status, job.Error)
	case job.Status == api.StatusTimedOut:
		c.note("the job timed out after %s, with %s of CPU time; see --timeout and --cpu-time", millis(job.RunMS), millis(job.CPUMS))
	case job.Status == api.StatusOutOfMemory:
		c.note("the job ran out of memory, at a peak of %s; see --memory-mb", mebibytes(job.PeakMemoryBytes))
	case job.Status == api.StatusCanceled && job.Attempts == 0:
		c.note("the job was canceled before it started")
	case job.Status == api.StatusCanceled:
		c.note("the job was canceled")
	}
	if job.Verdict != "" {
		c.noteVerdict(job)
	}
}

// noteBuild shows a build that did not succeed. Its output is not the program's,
// so none of it goes to stdout.
func (c *console) noteBuild(build *api.Step) {
	_ = c.write(api.Stderr, append(build.RawStdout(), build.RawStderr()...))
	if build.StdoutTruncated || build.StderrTruncated {
		c.note("the build's output was truncated")
	}
	switch build.Status {
	case api.StatusTimedOut:
		c.note("the build timed out after %s; see --build-timeout", millis(build.RunMS))
	case api.StatusOutOfMemory:
		c.note("the build ran out of memory, at a peak of %s; see --build-memory-mb", mebibytes(build.PeakMemoryBytes))
	default:
		c.note("the build failed with exit code %d, so the program did not run", build.ExitCode)
	}
}
