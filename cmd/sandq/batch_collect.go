package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

// checkpointEvery is how often the state's cursor is saved.
const checkpointEvery = 5 * time.Second

// collect writes results until the batch has finished and has had its retries.
func (r *batchRun) collect(ctx context.Context) error {
	for {
		if len(r.log.latest) == 0 {
			r.state.Cursor = ""
		}
		fromStart := r.state.Cursor == ""
		err := r.follow(ctx)
		switch batch := r.batch; {
		case hasCode(err, api.CodeInvalidRequest) && !fromStart:
			r.state.Cursor = ""
		case err != nil:
			return err
		case !r.log.matches(batch) && fromStart:
			return fmt.Errorf("the results of batch %s do not add up to its counts", batch.ID)
		case !r.log.matches(batch):
			r.state.Cursor = "" // OUT has lost lines since the cursor was saved
		case batch.Round < r.retries && !batch.Canceled && batch.Retryable() > 0:
			r.out.note("retry %d of %d, for %s", batch.Round+1, r.retries, plural(batch.Retryable(), "row"))
			if _, err := r.client.RetryBatch(ctx, batch.ID, batch.Round+1); err != nil {
				return err
			}
		default:
			return r.emit(true)
		}
	}
}

// follow takes results in the order in which they finish, so that no slow row holds up others.
func (r *batchRun) follow(ctx context.Context) error {
	r.progress.phase("running", int(r.batch.Rows))
	saved := time.Now()
	for page, err := range r.client.BatchPages(ctx, r.batch.ID, client.ResultOptions{Cursor: r.state.Cursor, Limit: api.MaxBatchRows}) {
		if err != nil {
			return err
		}
		for i := range page.Jobs {
			if err := r.log.add(&page.Jobs[i]); err != nil {
				return err
			}
		}
		r.batch, r.state.Cursor = &page.Batch, page.Next
		r.progress.show(r.batch, len(r.log.latest))
		if len(page.Jobs) == 0 && r.batch.Counts[api.StatusRunning] == 0 && !page.Done {
			r.noteWaiting(ctx)
		}
		if err := r.emit(false); err != nil {
			return err
		}
		if time.Since(saved) > checkpointEvery {
			if err := r.state.save(); err != nil {
				return err
			}
			saved = time.Now()
		}
	}
	return nil
}

// noteWaiting says why nothing runs, if the cause is not just a busy fleet.
func (r *batchRun) noteWaiting(ctx context.Context) {
	queued, err := r.client.List(ctx, client.ListOptions{Status: api.StatusQueued, Limit: 1})
	if err != nil || len(queued.Jobs) == 0 || queued.Jobs[0].Batch != r.batch.ID {
		return // the next page reports a fault that lasts
	}
	if job, err := r.client.Info(ctx, queued.Jobs[0].ID); err == nil && job.Waiting != "" {
		r.out.note("waiting: %s", job.Waiting)
	}
}

// emit passes results on to a stream in the order of the input. Until the end, it
// stops at a row with no verdict, as a retry could still replace that row's result.
func (r *batchRun) emit(end bool) error {
	if r.stream == nil {
		return nil
	}
	var lines []int64
	for _, row := range r.input.rows[r.streamed:] {
		result, logged := r.log.latest[row.Line]
		if !end && !result.hasVerdict && (logged || !row.invalid) {
			break
		}
		lines = append(lines, row.Line)
	}
	r.streamed += len(lines)
	return r.log.copyTo(r.stream, lines)
}

func ended(batch *api.Batch) int64 {
	return batch.Rows - batch.Counts[api.StatusQueued] - batch.Counts[api.StatusRunning]
}
