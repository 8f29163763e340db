package batchrun

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

// checkpointEvery is how often the state's cursor is saved.
const checkpointEvery = 5 * time.Second

const deletesAtOnce = 8

// collector fetches a batch's results into a log.
type collector struct {
	client *client.Client
	// batch is as it last stood.
	batch       *api.Batch
	log         *resultLog
	output      output
	state       *stateFile
	retries     int
	deleteSaved bool
	notify      func(Event)
	// warnedOfDeletion says that OutputDeleted has been reported.
	warnedOfDeletion bool
}

// collect writes results until the batch has finished and has had its retries.
func (c *collector) collect(ctx context.Context) error {
	for {
		if len(c.log.latest) == 0 {
			c.state.Cursor = ""
		}
		fromStart := c.state.Cursor == ""
		err := c.follow(ctx)
		batch := c.batch
		switch {
		case hasCode(err, api.CodeInvalidRequest) && !fromStart:
			c.state.Cursor = "" // the dispatcher refused the saved cursor
		case err != nil:
			return err
		case !c.log.matches(batch) && fromStart:
			return fmt.Errorf("the results of batch %s do not add up to its counts", batch.ID)
		case !c.log.matches(batch):
			c.state.Cursor = "" // the file has lost lines since the cursor was saved
		case batch.Round < c.retries && !batch.Canceled && batch.Retryable() > 0:
			c.notify(Retrying{Round: batch.Round + 1, Rows: batch.Retryable()})
			if _, err := c.client.RetryBatch(ctx, batch.ID, batch.Round+1); err != nil {
				return err
			}
		default:
			return c.output.flush(c.log, true)
		}
	}
}

// follow takes results in the order in which they finish, so that no slow row holds up others.
func (c *collector) follow(ctx context.Context) error {
	c.notify(Progress{Phase: Running, Total: c.batch.Rows})
	savedAt := time.Now()
	for page, err := range c.client.BatchPages(ctx, c.batch.ID, client.ResultOptions{Cursor: c.state.Cursor, Limit: api.MaxBatchRows}) {
		if err != nil {
			return err
		}
		if err := c.save(ctx, page.Jobs); err != nil {
			return err
		}
		c.batch = &page.Batch
		c.state.Cursor = page.Next
		c.notify(Progress{Phase: Running, Done: int64(len(c.log.latest)), Total: c.batch.Rows, Batch: c.batch})
		if len(page.Jobs) == 0 && c.batch.Counts[api.StatusRunning] == 0 && !page.Done {
			c.reportWaiting(ctx)
		}
		if err := c.output.flush(c.log, false); err != nil {
			return err
		}
		if time.Since(savedAt) > checkpointEvery {
			if err := c.state.save(); err != nil {
				return err
			}
			savedAt = time.Now()
		}
	}
	return nil
}

func (c *collector) save(ctx context.Context, jobs []api.Job) error {
	for i, job := range jobs {
		if job.OutputDeleted && !c.warnedOfDeletion && c.log.latest[job.Line].id != job.ID {
			c.warnedOfDeletion = true
			c.notify(OutputDeleted{Line: job.Line})
		}
		if err := c.log.add(&jobs[i]); err != nil {
			return err
		}
	}
	if !c.deleteSaved || len(jobs) == 0 {
		return nil
	}
	if err := c.log.file.Sync(); err != nil {
		return err
	}
	deletes, ctx := errgroup.WithContext(ctx)
	deletes.SetLimit(deletesAtOnce)
	for _, job := range jobs {
		if !job.OutputDeleted && len(job.Outputs) == 0 {
			deletes.Go(func() error {
				_, err := c.client.DeleteJob(ctx, job.ID)
				return err
			})
		}
	}
	return deletes.Wait()
}

// reportWaiting says why nothing runs, if the cause is not just a busy fleet.
func (c *collector) reportWaiting(ctx context.Context) {
	queued, err := c.client.List(ctx, client.ListOptions{Status: api.StatusQueued, Limit: 1})
	if err != nil || len(queued.Jobs) == 0 || queued.Jobs[0].Batch != c.batch.ID {
		return // the next page reports a fault that lasts
	}
	job, err := c.client.Info(ctx, queued.Jobs[0].ID)
	if err == nil && job.Waiting != "" {
		c.notify(Waiting{Reason: job.Waiting})
	}
}
