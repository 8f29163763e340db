//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sandq/sandq/api"
)

// benchCancel cancels a batch whose first jobs keep all others queued.
func benchCancel(ctx context.Context, b *bench) error {
	n, err := b.batchSize("cancel")
	if err != nil {
		return err
	}
	s, err := b.startStack(ctx)
	if err != nil {
		return err
	}
	run, err := b.startBatch(ctx, s, n, func(int) api.JobRequest { return api.JobRequest{Argv: []string{"sleep", "300"}} })
	if err != nil {
		return err
	}
	batch, _, err := run.accepted(ctx)
	if err != nil {
		return err
	}
	began := time.Now()
	if output, err := b.sandq(ctx, s, "batch", "cancel", batch.ID).CombinedOutput(); err != nil {
		return fmt.Errorf("sandq batch cancel: %w: %s", err, output)
	}
	b.add(row{what: "cancel, until the batch has ended", unit: " s", ours: sample{time.Since(began).Seconds()}, target: under(5)})
	<-run.done // its exit code says that rows were canceled
	canceled, err := run.count(func(job *api.Job) bool { return job.Status == api.StatusCanceled })
	b.all("cancel, canceled results", canceled, n)
	return err
}
