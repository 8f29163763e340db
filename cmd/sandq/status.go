package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the fleet's load, and why jobs wait", Args: noSubcommand}
	asJSON := cmd.Flags().Bool("json", false, "print the status as JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		status, err := c.Status(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return out.json(status)
		}
		return printStatus(out.stdout, status)
	})
	return cmd
}

func noSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usageError(cmd, "unknown command %q", args[0])
	}
	return nil
}

func printStatus(w io.Writer, status *api.FleetStatus) error {
	groups := [][]string{{"GROUP", "QUEUED", "OLDEST", "RUNNING", "SLOTS", "SESSIONS", "WANTED", "WORKERS"}}
	waits := [][]string{{"WAITING", "BECAUSE"}}
	for _, g := range status.Groups {
		oldest := "-"
		if g.Waiting != nil {
			oldest, waits = api.Seconds(g.BacklogAgeS).Round(time.Second).String(), append(waits, []string{g.Name, g.Waiting.Message})
		}
		groups = append(groups, textCells(g.Name, g.Queued, oldest, g.Running, outOf(g.BusySlots, g.Slots), g.Sessions, g.WorkersWanted, countStates(g.Workers)))
	}
	tenants := [][]string{{"TENANT", "BACKLOG", "ACTIVE", "CAP"}}
	for _, t := range status.Tenants {
		limit := "-"
		if t.MaxRunning > 0 {
			limit = fmt.Sprint(t.MaxRunning)
		}
		tenants = append(tenants, textCells(t.Name, t.Backlog, t.Active, limit))
	}
	stores := [][]string{{"STORE", "USED", "LIMIT"}}
	for _, s := range status.Storage {
		stores = append(stores, textCells(s.Name, mebibytes(s.UsedBytes), mebibytes(s.LimitBytes)))
	}
	err := printTable(w, groups)
	for _, table := range [][][]string{waits, tenants, stores} {
		if err == nil && len(table) > 1 {
			fmt.Fprintln(w)
			err = printTable(w, table)
		}
	}
	return err
}

func countStates(workers map[api.WorkerState]int) string {
	var parts []string
	for _, state := range api.WorkerStates() {
		if workers[state] > 0 {
			parts = append(parts, fmt.Sprint(workers[state], " ", state))
		}
	}
	if parts == nil {
		return "none"
	}
	return strings.Join(parts, ", ")
}

func textCells(values ...any) (row []string) {
	for _, v := range values {
		row = append(row, fmt.Sprint(v))
	}
	return row
}

func outOf[N int | int64](part, whole N) string { return fmt.Sprint(part, "/", whole) }

func jobWhyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "why ID", Short: "Say why a job has not started, or has no result yet", Args: oneID("job")}
	asJSON := cmd.Flags().Bool("json", false, "print the reason as JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		waiting, err := c.Waiting(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return out.json(waiting)
		}
		if waiting.RetryAt != nil {
			waiting.Message += "; it goes on at " + localTime(*waiting.RetryAt)
		}
		_, err = fmt.Fprintln(out.stdout, printable(waiting.Message))
		return err
	})
	return cmd
}
