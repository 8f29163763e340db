package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sandq/sandq/api"
)

// The codes of a batch that ran to its end, but not with a verdict for every row.
// 2 is left out, as it is that of a Go program that crashed.
const (
	exitNoVerdict exitCode = 1
	exitSkipped   exitCode = 3
)

// summarize reports a finished batch, and returns its exit code.
func (r *batchRun) summarize() error {
	var ours, absent, outputLost, truncated []int64
	verdicts, counts, batch := 0, map[api.Status]int64{}, r.batch
	for _, row := range r.input.rows {
		result, logged := r.log.latest[row.Line]
		switch {
		case !logged:
			absent = append(absent, row.Line)
		case result.hasVerdict:
			verdicts++
			counts[result.status]++
		case result.status.Verdict():
			outputLost = append(outputLost, row.Line)
		case result.status != api.StatusCanceled:
			ours = append(ours, row.Line)
		}
		if result.truncated {
			truncated = append(truncated, row.Line)
		}
	}
	took := ""
	if batch.FinishedAt != nil {
		took = " in " + batch.FinishedAt.Sub(batch.CreatedAt).Round(100*time.Millisecond).String()
	}
	r.out.note("batch %s finished%s: %d of %d rows have a verdict", batch.ID, took, verdicts, len(r.input.rows))
	r.out.note("  the programs' verdicts: %s", tally(counts, api.StatusSucceeded, api.StatusFailed, api.StatusTimedOut, api.StatusOutOfMemory))
	if len(ours)+len(outputLost) == 0 {
		r.out.note("  sandq's own failures: none")
	}
	if len(ours) > 0 {
		r.out.note("  sandq's own failures: %s (%s)", tally(batch.Counts, api.StatusLost, api.StatusError, api.StatusExpired), someLines(ours))
	}
	if len(outputLost) > 0 {
		r.out.note("  sandq lost some output of %s (%s)", plural(len(outputLost), "row"), someLines(outputLost))
	}
	if len(truncated) > 0 {
		r.out.note("  the output of %s was truncated (%s); see --output-bytes before you compare it", plural(len(truncated), "row"), someLines(truncated))
	}
	if n := batch.Counts[api.StatusCanceled]; n > 0 {
		r.out.note("  canceled: %s", plural(n, "row"))
	}
	if len(absent) > 0 {
		why := "skipped as invalid"
		if batch.Canceled {
			why = "never submitted"
		}
		r.out.note("  %s, and not in the results: %s (%s)", why, plural(len(absent), "row"), someLines(absent))
	}
	switch {
	case verdicts == len(r.input.rows):
		return nil
	case batch.Canceled:
		r.out.note("the batch was canceled; add --fresh to run every row again")
	case int64(len(outputLost)) > batch.OutputLost:
		r.out.note("no retry takes a row whose output was lost after its end; add --fresh to run every row again")
	case len(ours)+len(outputLost) > 0:
		r.out.note("add --retries %d to give only the rows without a verdict a new job; a lost one may have run already", batch.Round+1)
	case verdicts+len(absent) == len(r.input.rows):
		return exitSkipped
	}
	return exitNoVerdict
}

// stopped says how to go on after a run that did not reach its end.
func (r *batchRun) stopped(err error) error {
	interrupted := errors.Is(err, context.Canceled)
	switch {
	case r.batch == nil && interrupted:
		r.out.note("interrupted; this run queued nothing")
	case r.batch == nil, hasCode(err, api.CodeBatchExpired), hasCode(err, api.CodeBatchNotFound):
	default:
		r.out.note("stopped with the results of %d of %d rows of batch %s", len(r.log.latest), len(r.input.rows), r.batch.ID)
		if r.stream != nil && r.fresh {
			r.out.note("  to get its results: sandq batch results %s", r.batch.ID)
		} else {
			r.out.note("  to resume: run the same command again")
		}
		if r.batch.State != api.BatchFinished {
			r.out.note("  its jobs run on; to cancel them: sandq batch cancel %s", r.batch.ID)
		}
	}
	switch {
	case interrupted:
		return exitCanceled
	case errors.Is(err, syscall.EPIPE):
		return exitBrokenPipe
	}
	return err
}

// tally lists how many rows have each of these statuses.
func tally(counts map[api.Status]int64, statuses ...api.Status) string {
	var parts []string
	for _, status := range statuses {
		if n := counts[status]; n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, status))
		}
	}
	if len(parts) == 0 {
		return "none"
	}
	return strings.Join(parts, ", ")
}

func someLines(lines []int64) string {
	const most = 10
	var parts []string
	for _, line := range lines[:min(len(lines), most)] {
		parts = append(parts, strconv.FormatInt(line, 10))
	}
	switch text := strings.Join(parts, ", "); {
	case len(lines) == 1:
		return "line " + text
	case len(lines) > most:
		return fmt.Sprintf("lines %s and %d more", text, len(lines)-most)
	default:
		return "lines " + text
	}
}

func plural[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
