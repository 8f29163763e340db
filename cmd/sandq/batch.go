package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func batchCommand() *cobra.Command {
	return group("batch", "Run a file of jobs, and inspect, score, cancel, retry and delete batches",
		batchRunCommand(), batchRerunCommand(), batchSummaryCommand(), batchListCommand(), batchResultsCommand(), batchDeleteCommand(),
		onBatchCommand("get", "Show a batch as it stands", getBatch),
		onBatchCommand("cancel", "Cancel a batch, and wait until it has ended", cancelBatch),
		onBatchCommand("retry", "Give a new job to each row that sandq failed to run, or whose output it lost", retryBatch))
}

// onBatchCommand makes a command that acts on a batch, and prints it.
func onBatchCommand(name, short string, act func(context.Context, *client.Client, string) (*api.Batch, error)) *cobra.Command {
	cmd := &cobra.Command{Use: name + " ID", Short: short, Args: oneID("batch")}
	asJSON := cmd.Flags().Bool("json", false, "print the batch as JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		batch, err := act(cmd.Context(), c, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return out.json(batch)
		}
		return printBatch(out.stdout, batch)
	})
	return cmd
}

func getBatch(ctx context.Context, c *client.Client, id string) (*api.Batch, error) {
	return c.GetBatch(ctx, id)
}

func cancelBatch(ctx context.Context, c *client.Client, id string) (*api.Batch, error) {
	if _, err := c.CancelBatch(ctx, id); err != nil {
		return nil, err
	}
	return c.WaitBatch(ctx, id)
}

func retryBatch(ctx context.Context, c *client.Client, id string) (*api.Batch, error) {
	batch, err := c.GetBatch(ctx, id)
	if err != nil || batch.Retryable() == 0 {
		return batch, err
	}
	return c.RetryBatch(ctx, id, batch.Round+1)
}

func batchResultsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "results ID", Short: "Print a batch's final jobs as JSONL, by line, until it ends", Args: oneID("batch")}
	var options client.ResultOptions
	asFinished := cmd.Flags().Bool("as-finished", false, "print each job as it finishes, so a retried row comes again")
	cmd.Flags().BoolVar(&options.NoWait, "no-wait", false, "stop at the first result that is not there yet")
	cmd.Flags().BoolVar(&options.NoOutput, "no-output", false, "leave the jobs' output out")
	var filter filterFlags
	filter.register(cmd)
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		options.ByLine, options.Limit, options.Filter = !*asFinished, api.MaxBatchRows, filter.filter()
		for page, err := range c.BatchPages(cmd.Context(), args[0], options) {
			if err != nil {
				return err
			}
			if err := printEach(out, page.Jobs); err != nil {
				return err
			}
			if options.NoWait && len(page.Jobs) == 0 && !page.Done {
				out.note("the batch is still %s, so more results will follow", page.Batch.State)
			}
		}
		return nil
	})
	return cmd
}

func batchListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List batches, newest first"}
	asJSON := cmd.Flags().Bool("json", false, "print each batch as one line of JSON")
	limit := cmd.Flags().IntP("limit", "n", 20, "list at most `N` batches")
	cmd.Args = func(cmd *cobra.Command, args []string) error { return listArgs(cmd, args, *limit) }
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		var batches []api.Batch
		var options client.BatchListOptions
		for more := true; more && len(batches) < *limit; more = options.Cursor != "" {
			options.Limit = min(*limit-len(batches), listPage)
			page, err := c.ListBatches(cmd.Context(), options)
			if err != nil {
				return err
			}
			batches, options.Cursor = append(batches, page.Batches...), page.Next
		}
		if *asJSON {
			return printEach(out, batches)
		}
		rows := [][]string{{"ID", "STATE", "ENDED", "SUCCEEDED", "CREATED", "NAME"}}
		for _, b := range batches {
			rows = append(rows, []string{
				b.ID, stateOf(&b), fmt.Sprintf("%d/%d", endedRows(&b), b.Rows), strconv.FormatInt(b.Counts[api.StatusSucceeded], 10), localTime(b.CreatedAt), b.Name,
			})
		}
		return printTable(out.stdout, rows)
	})
	return cmd
}

func endedRows(batch *api.Batch) int64 {
	return batch.Rows - batch.Counts[api.StatusQueued] - batch.Counts[api.StatusRunning]
}

func stateOf(batch *api.Batch) string {
	if batch.Canceled {
		return string(batch.State) + ", canceled"
	}
	return string(batch.State)
}

func printBatch(w io.Writer, batch *api.Batch) error {
	var rows fields
	rows.add("id", batch.ID)
	rows.add("name", batch.Name)
	rows.add("state", stateOf(batch))
	rows.add("rows", strconv.FormatInt(batch.Rows, 10))
	rows.add("statuses", tally(batch.Counts, api.Statuses()...))
	if batch.OutputLost > 0 {
		rows.add("output lost", plural(batch.OutputLost, "row"))
	}
	rows.add("retries", strconv.Itoa(batch.Round))
	rows.add("created", localTime(batch.CreatedAt))
	if batch.FinishedAt != nil {
		rows.add("finished", localTime(*batch.FinishedAt))
	}
	if batch.ExpiresAt != nil {
		rows.add("expires", localTime(*batch.ExpiresAt))
	}
	for _, key := range slices.Sorted(maps.Keys(batch.Labels)) {
		rows.add("label", key+"="+batch.Labels[key])
	}
	return printTable(w, rows)
}
