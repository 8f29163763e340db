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
	"github.com/sandq/sandq/client/batchrun"
)

// The codes of a batch that ran to its end, but not with a verdict for every row.
// 2 is left out, as it is that of a Go program that crashed.
const (
	exitNoVerdict exitCode = 1
	exitSkipped   exitCode = 3
)

// printSummary reports a finished batch, and returns its exit code.
func printSummary(out *console, s *batchrun.Summary, scores *scoreFlags) error {
	batch, verdicts := s.Batch, s.WithVerdict()
	took := ""
	if batch.FinishedAt != nil {
		took = " in " + batch.FinishedAt.Sub(batch.CreatedAt).Round(100*time.Millisecond).String()
	}
	out.note("batch %s finished%s: %d of %d rows have a verdict", batch.ID, took, verdicts, s.Rows)
	out.note("  the programs' verdicts: %s", tally(s.Verdicts, api.StatusSucceeded, api.StatusFailed, api.StatusTimedOut, api.StatusOutOfMemory))
	if len(s.Scores.Verdicts) > 0 {
		out.note("  their answers, as judged: %s", tally(s.Scores.Verdicts, api.Verdicts()...))
	}
	if len(s.Unfinished)+len(s.OutputLost) == 0 {
		out.note("  sandq's own failures: none")
	}
	if len(s.Unfinished) > 0 {
		out.note("  sandq's own failures: %s (%s)", tally(batch.Counts, api.StatusLost, api.StatusError, api.StatusExpired), someLines(s.Unfinished))
	}
	if len(s.OutputLost) > 0 {
		out.note("  output was lost or deleted for %s (%s)", plural(len(s.OutputLost), "row"), someLines(s.OutputLost))
	}
	if len(s.Truncated) > 0 {
		out.note("  the output of %s was truncated (%s); see --output-bytes before you compare it", plural(len(s.Truncated), "row"), someLines(s.Truncated))
	}
	if n := batch.Counts[api.StatusCanceled]; n > 0 {
		out.note("  canceled: %s", plural(n, "row"))
	}
	if len(s.Missing) > 0 {
		why := "skipped as invalid"
		if batch.Canceled {
			why = "never submitted"
		}
		out.note("  %s, and not in the results: %s (%s)", why, plural(len(s.Missing), "row"), someLines(s.Missing))
	}
	if (scores.asked || len(s.Scores.Verdicts) > 0) && !batch.Canceled && s.Scores.Rows > 0 {
		for _, line := range scores.lines(s.Scores) {
			out.note("  %s", line)
		}
	}
	switch {
	case verdicts == s.Rows:
		return nil
	case batch.Canceled:
		out.note("the batch was canceled; add --fresh to run every row again")
	case int64(len(s.OutputLost)) > batch.OutputLost:
		out.note("no retry takes a row whose output was lost or deleted after its end; add --fresh to run every row again")
	case len(s.Unfinished)+len(s.OutputLost) > 0:
		out.note("add --retries %d to give only the rows without a verdict a new job; a lost one may have run already", batch.Round+1)
	case verdicts+len(s.Missing) == s.Rows:
		return exitSkipped
	}
	return exitNoVerdict
}

// printStopped says how to go on after a run that err ended early, and returns the
// command's error. The summary is nil if the run queued nothing.
func printStopped(out *console, s *batchrun.Summary, resumable bool, err error) error {
	interrupted := errors.Is(err, context.Canceled)
	batchGone := hasCode(err, api.CodeBatchExpired) || hasCode(err, api.CodeBatchNotFound)
	if s == nil && interrupted {
		out.note("interrupted; this run queued nothing")
	}
	if s != nil && !batchGone {
		out.note("stopped with the results of %d of %d rows of batch %s", s.Results, s.Rows, s.Batch.ID)
		if resumable {
			out.note("  to resume: run the same command again")
		} else {
			out.note("  to get its results: sandq batch results %s", s.Batch.ID)
		}
		if s.Batch.State != api.BatchFinished {
			out.note("  its jobs run on; to cancel them: sandq batch cancel %s", s.Batch.ID)
		}
	}
	switch {
	case interrupted:
		return exitCanceled
	case errors.Is(err, syscall.EPIPE):
		return exitBrokenPipe
	}
	return withFlagAdvice(err)
}

// withFlagAdvice adds the flag that gets past a refusal of batchrun.
func withFlagAdvice(err error) error {
	switch {
	case errors.Is(err, batchrun.ErrLocked):
		return fmt.Errorf("%w. Wait for it, or give another --out", err)
	case errors.Is(err, batchrun.ErrUnreadableState):
		return fmt.Errorf("%w. Add --fresh to run them all", err)
	case errors.Is(err, batchrun.ErrTemplateChanged):
		return fmt.Errorf("%w. Add --fresh to run every row again", err)
	case errors.Is(err, batchrun.ErrInvalidRows):
		return fmt.Errorf("%w. Correct the file, or add --skip-invalid", err)
	case errors.Is(err, batchrun.ErrBatchGone):
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			return refusal.Suggest("Nothing was run or written. Add --fresh to run every row again.")
		}
	}
	return err
}

// tally lists how many rows have each of these statuses or verdicts.
func tally[T ~string](counts map[T]int64, statuses ...T) string {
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
