package main

import (
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func usageCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "usage", Short: "Show jobs, time and storage by tenant and day", Args: noSubcommand}
	var options client.UsageOptions
	flags := cmd.Flags()
	flags.StringVar(&options.From, "from", "", "the first `DAY`, as YYYY-MM-DD in UTC (default 29 days before the last)")
	flags.StringVar(&options.To, "to", "", "the last `DAY` (default today)")
	flags.StringVar(&options.Tenant, "tenant", "", "as an admin, show the tenant with this `NAME`")
	all := flags.Bool("all", false, "as an admin, show every tenant")
	asJSON := flags.Bool("json", false, "print the usage as JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		if *all && options.Tenant != "" {
			return usageError(cmd, "give --tenant or --all, not both")
		}
		if *all {
			options.Tenant = api.AllTenants
		}
		usage, err := c.Usage(cmd.Context(), options)
		if err != nil {
			return err
		}
		if *asJSON {
			return out.json(usage)
		}
		return printUsage(out.stdout, usage)
	})
	return cmd
}

func printUsage(w io.Writer, usage *api.Usage) error {
	seconds := func(s float64) string { return strconv.FormatFloat(s, 'f', 1, 64) }
	days := [][]string{{"DAY", "TENANT", "JOBS", "SLOT SECONDS", "CPU SECONDS", "SESSION SECONDS", "MOST STORED"}}
	for _, d := range usage.Days {
		days = append(days, textCells(d.Day, d.Tenant, d.Jobs, seconds(d.SlotSeconds), seconds(d.CPUSeconds), seconds(d.SessionSeconds), mebibytes(d.StoredBytes)))
	}
	storage := [][]string{{"TENANT", "STORED NOW", "LIMIT"}}
	for _, s := range usage.Storage {
		storage = append(storage, []string{s.Tenant, mebibytes(s.StoredBytes), mebibytes(s.LimitBytes)})
	}
	if err := printTable(w, days); err != nil {
		return err
	}
	fmt.Fprintln(w)
	return printTable(w, storage)
}
