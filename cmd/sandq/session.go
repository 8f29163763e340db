package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func sessionCommand() *cobra.Command {
	return group("session", "Keep a sandbox across jobs",
		sessionCreateCommand(), sessionGetCommand(), sessionListCommand(), sessionSetCommand(),
		sessionStateCommand("release", "Park a session for the next create with its key", (*client.Client).ReleaseSession),
		sessionStateCommand("pause", "Freeze a session's processes", (*client.Client).PauseSession),
		sessionStateCommand("hibernate", "Save a session's files, and end its processes until its next use", (*client.Client).HibernateSession),
		sessionStateCommand("resume", "Wake a hibernated session, or let a paused one's processes run again", (*client.Client).ResumeSession),
		sessionStateCommand("delete", "End a session, with its jobs and files", (*client.Client).DeleteSession),
		sessionSnapshotCommand(), sessionForkCommand(), sessionJobsCommand(), sessionForwardCommand())
}

// result prints a value as JSON, or else the one word that a script wants of it.
func (c *console) result(asJSON bool, value any, word string) error {
	if asJSON {
		return c.json(value)
	}
	_, err := fmt.Fprintln(c.stdout, word)
	return err
}

func sessionCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create", Aliases: []string{"acquire"}, Short: "Make a session, or get the live one with that key, and print its id",
		Example: `  id=$(sandq session create --key chat-7 --idle-timeout 10m)
  sandq run --session "$id" -- touch notes.txt`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usageError(cmd, "create takes no argument: give %q as --key", args[0])
			}
			return nil
		},
	}
	var flags sessionFlags
	cmd.Flags().SortFlags = false
	asJSON := cmd.Flags().Bool("json", false, "print the session as JSON")
	cmd.Flags().StringVarP(&flags.session.Key, "key", "k", "", "free `TEXT`; the same key gives the same live session")
	flags.register(cmd)
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		request, err := flags.request(cmd)
		if err != nil {
			return err
		}
		session, err := c.AcquireSession(cmd.Context(), request)
		if err != nil {
			return err
		}
		out.noteReplacement(session)
		return out.result(*asJSON, session, session.ID)
	})
	return cmd
}

func sessionGetCommand() *cobra.Command {
	return sessionShowCommand(&cobra.Command{Use: "get ID", Short: "Show a session as it stands", Args: oneID("session")}, (*client.Client).GetSession)
}

func sessionSetCommand() *cobra.Command {
	var lifetime api.Lifetime
	cmd := &cobra.Command{Use: "set ID", Short: "Change a session's TTL or idle timeout"}
	registerLifetime(cmd, &lifetime)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if lifetime == (api.Lifetime{}) {
			return usageError(cmd, "give --ttl, --idle-timeout or --on-idle")
		}
		return oneID("session")(cmd, args)
	}
	return sessionShowCommand(cmd, func(c *client.Client, ctx context.Context, id string) (*api.Session, error) {
		return c.SetLifetime(ctx, id, lifetime)
	})
}

// sessionCall is a method of the client.
type sessionCall func(c *client.Client, ctx context.Context, id string) (*api.Session, error)

func sessionShowCommand(cmd *cobra.Command, call sessionCall) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print the session as JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		session, err := call(c, cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return out.json(session)
		}
		return printSession(out.stdout, session)
	})
	return cmd
}

func sessionStateCommand(name, short string, call sessionCall) *cobra.Command {
	cmd := &cobra.Command{Use: name + " ID", Short: short, Args: oneID("session")}
	asJSON := cmd.Flags().Bool("json", false, "print the session as JSON in place of its state")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		session, err := call(c, cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return out.result(*asJSON, session, string(session.State))
	})
	return cmd
}

func sessionForkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "fork ID", Short: "Make sessions that start with a session's files, and print their ids", Args: oneID("session"),
		Long: "Make sessions that start with a session's files, and print their ids.\n\nProcesses and Python variables are not copied.",
	}
	var fork api.ForkRequest
	asJSON := cmd.Flags().Bool("json", false, "print each session as one line of JSON")
	cmd.Flags().IntVarP(&fork.Count, "count", "n", 0, "make `N` sessions (default one for each --key, else 1)")
	cmd.Flags().StringArrayVarP(&fork.Keys, "key", "k", nil, "give one of them the `KEY` (repeatable)")
	registerLifetime(cmd, &fork.Lifetime)
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		if cmd.Flags().Changed("count") && fork.Count < 1 {
			return usageError(cmd, "--count must be at least 1")
		}
		forks, err := c.ForkSession(cmd.Context(), args[0], fork)
		for i := 0; i < len(forks) && err == nil; i++ {
			err = out.result(*asJSON, forks[i], forks[i].ID)
		}
		return err
	})
	return cmd
}
