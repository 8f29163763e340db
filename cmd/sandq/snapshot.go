package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func snapshotCommand() *cobra.Command {
	return group("snapshot", "List, name, keep and delete copies of sessions' files",
		snapshotListCommand(), snapshotGetCommand(), snapshotSetCommand(),
		deleteCommand("snapshot", "ID", "Delete snapshots, by id or name", func(ctx context.Context, c *client.Client, id string) error {
			return c.DeleteSnapshot(ctx, id)
		}))
}

func registerSnapshotSettings(cmd *cobra.Command, settings *api.SnapshotRequest) {
	cmd.Flags().StringVar(&settings.Name, "name", "", "a `NAME` that works wherever its id does; an earlier snapshot loses it")
	cmd.Flags().Func("ttl", "delete the snapshot after `TIME` from now; 0 is never (default: the fleet's retention after its last use)", clock(&settings.TTLS))
}

func sessionSnapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "snapshot ID", Short: "Store a copy of a session's files, and print its id",
		Example: `  sandq session snapshot "$id" --name installed --ttl 30d
  sandq run --snapshot installed -- make test`,
	}
	var settings api.SnapshotRequest
	registerSnapshotSettings(cmd, &settings)
	asJSON := cmd.Flags().Bool("json", false, "print the snapshot as JSON")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		return cmp.Or(oneID("session")(cmd, args), refuseEmpty(cmd, "name"))
	}
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		snapshot, err := c.SnapshotSessionAs(cmd.Context(), args[0], settings)
		if err != nil {
			return err
		}
		return out.result(*asJSON, snapshot, snapshot.ID)
	})
	return cmd
}

func snapshotListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List snapshots, newest first"}
	asJSON := cmd.Flags().Bool("json", false, "print each snapshot as one line of JSON")
	limit := cmd.Flags().IntP("limit", "n", 20, "list at most `N` snapshots")
	session := cmd.Flags().StringP("session", "s", "", "list only those of the session with this `ID`")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		return cmp.Or(listArgs(cmd, args, *limit), refuseEmpty(cmd, "session"))
	}
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		snapshots, err := gather(*limit, func(limit int, cursor string) ([]api.Snapshot, string, error) {
			page, err := c.ListSnapshots(cmd.Context(), client.SnapshotListOptions{Session: *session, Limit: limit, Cursor: cursor})
			if err != nil {
				return nil, "", err
			}
			return page.Snapshots, page.Next, nil
		})
		if err != nil {
			return err
		}
		if *asJSON {
			return printEach(out, snapshots)
		}
		rows := [][]string{{"ID", "SESSION", "SIZE", "CREATED", "EXPIRES", "NAME"}}
		for _, s := range snapshots {
			rows = append(rows, []string{s.ID, s.Session, mebibytes(s.Size), localTime(s.CreatedAt), snapshotExpiry(&s), s.Name})
		}
		return printTable(out.stdout, rows)
	})
	return cmd
}

func snapshotGetCommand() *cobra.Command {
	return snapshotShowCommand(&cobra.Command{Use: "get ID", Short: "Show a snapshot, by id or name", Args: oneID("snapshot")}, (*client.Client).GetSnapshot)
}

func snapshotSetCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "set ID", Short: "Name a snapshot, or set its lifetime from now"}
	var settings api.SnapshotRequest
	registerSnapshotSettings(cmd, &settings)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if settings == (api.SnapshotRequest{}) {
			return usageError(cmd, "give --name or --ttl")
		}
		return cmp.Or(oneID("snapshot")(cmd, args), refuseEmpty(cmd, "name"))
	}
	return snapshotShowCommand(cmd, func(c *client.Client, ctx context.Context, id string) (*api.Snapshot, error) {
		return c.UpdateSnapshot(ctx, id, settings)
	})
}

// snapshotCall is a method of the client.
type snapshotCall func(c *client.Client, ctx context.Context, id string) (*api.Snapshot, error)

func snapshotShowCommand(cmd *cobra.Command, call snapshotCall) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print the snapshot as JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		snapshot, err := call(c, cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return out.json(snapshot)
		}
		var rows fields
		rows.add("id", snapshot.ID)
		rows.add("name", snapshot.Name)
		rows.add("session", snapshot.Session)
		rows.add("template", snapshot.Template)
		rows.add("size", mebibytes(snapshot.Size))
		rows.add("created", localTime(snapshot.CreatedAt))
		rows.add("expires", snapshotExpiry(snapshot))
		return printTable(out.stdout, rows)
	})
	return cmd
}

func snapshotExpiry(snapshot *api.Snapshot) string {
	if snapshot.ExpiresAt.IsZero() {
		return "never"
	}
	return localTime(snapshot.ExpiresAt)
}
