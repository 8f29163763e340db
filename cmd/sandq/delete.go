package main

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

// deleteCommand makes a command that deletes each thing that it is given, and goes on after one that is refused.
func deleteCommand(kind, key, short string, remove func(context.Context, *client.Client, string) error) *cobra.Command {
	cmd := &cobra.Command{Use: "delete " + key + "...", Aliases: []string{"rm"}, Short: short}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usageError(cmd, "give the %s of at least one %s", strings.ToLower(key), kind)
		}
		return nil
	}
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) (failure error) {
		for _, name := range args {
			err := remove(cmd.Context(), c, name)
			if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.HTTPStatus() < http.StatusInternalServerError {
				out.note("%v", refusal)
				failure = exitOurFailure
			} else if err != nil {
				return err
			}
		}
		return failure
	})
	return cmd
}

func jobDeleteCommand() *cobra.Command {
	return deleteCommand("job", "ID", "Delete the output and files of final jobs; their ids stay taken", func(ctx context.Context, c *client.Client, id string) error {
		_, err := c.DeleteJob(ctx, id)
		return err
	})
}

func batchDeleteCommand() *cobra.Command {
	return deleteCommand("batch", "ID", "Delete batches that have ended, with their jobs and output", func(ctx context.Context, c *client.Client, id string) error {
		_, err := c.DeleteBatch(ctx, id)
		return err
	})
}

func blobCommand() *cobra.Command {
	return group("blob", "Delete uploaded files",
		deleteCommand("blob", "DIGEST", "Delete blobs that no job needs", func(ctx context.Context, c *client.Client, digest string) error {
			_, err := c.DeleteBlob(ctx, digest)
			return err
		}))
}

// ageWithUnit refuses a bare number. Whoever means 2 days would otherwise lose all that is older than 2 seconds.
type ageWithUnit struct{ lifespan }

func (a *ageWithUnit) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return errors.New("give it a unit, such as 30m or 2d")
	}
	return a.lifespan.Set(text)
}

func purgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "purge (--older-than TIME | --all)", Short: "Delete old output, batches, snapshots and blobs", Args: arguments(0, "the age with --older-than"),
		Long: `Deletes the batches and the output of the jobs that ended at least TIME ago, and the snapshots
and blobs that were last used that long ago. That includes the ended rows of a batch that still runs.
It leaves whatever an unfinished job or a session needs.`,
		Example: "  sandq purge --older-than 2h",
	}
	var age ageWithUnit
	cmd.Flags().Var(&age, "older-than", "the least age, such as 30m or 2d")
	all := cmd.Flags().Bool("all", false, "delete whatever its age")
	tenant := cmd.Flags().String("tenant", "", "as an admin, purge the tenant with this `NAME`")
	asJSON := cmd.Flags().Bool("json", false, "print the counts as JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		if *all == (age.lifespan > 0) {
			return usageError(cmd, "give one of --older-than and --all")
		}
		if err := refuseEmpty(cmd, "tenant"); err != nil {
			return err
		}
		purged, err := c.Purge(cmd.Context(), client.PurgeOptions{OlderThan: api.Seconds(float64(age.lifespan)), Tenant: *tenant})
		if err != nil {
			return err
		}
		if *asJSON {
			return out.json(purged)
		}
		return printTable(out.stdout, [][]string{
			{"DELETED", "COUNT"}, textCells("batches", purged.Batches), textCells("output of jobs", purged.Jobs),
			textCells("snapshots", purged.Snapshots), textCells("blobs", purged.Blobs),
		})
	})
	return cmd
}
