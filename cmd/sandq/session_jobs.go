package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func jobStdinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "stdin ID", Short: "Pass stdin to a background job of a session", Args: oneID("job"),
		Example: `  echo 'select 1;' | sandq job stdin "$id"
  sandq job stdin --close "$id" </dev/null`,
	}
	end := cmd.Flags().Bool("close", false, "close the job's stdin afterwards")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, _ *console) error {
		fed, err := c.Feed(cmd.Context(), args[0], cmd.InOrStdin(), *end)
		if err != nil && fed > 0 {
			return fmt.Errorf("after %d bytes: %w", fed, err)
		}
		return err
	})
	return cmd
}

func jobSignalCommand() *cobra.Command {
	return &cobra.Command{
		Use: "signal ID SIGNAL", Short: "Send a signal, by name or number, to a running job of a session",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 2 {
				return usageError(cmd, "give the id of a job and a signal, such as INT")
			}
			return nil
		},
		RunE: withClient(func(cmd *cobra.Command, args []string, c *client.Client, _ *console) error {
			return c.Signal(cmd.Context(), args[0], api.Signal(args[1]))
		}),
	}
}
