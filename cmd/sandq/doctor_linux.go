package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/worker"
)

func doctorCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run sandboxes, and that the dispatcher can run a job",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (verdict error) {
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			for _, check := range slices.Concat(devstack.Checks(""), devstack.WorkerNotes(dir), fleetChecks(cmd.Context())) {
				switch {
				case check.Problem == nil:
					fmt.Fprintf(table, "ok\t%s\t%s\n", check.Name, printable(check.Found))
				case check.Optional:
					fmt.Fprintf(table, "note\t%s\t%s\n", check.Name, printable(check.Problem.Error()))
				default:
					fmt.Fprintf(table, "FAIL\t%s\t%s\n", check.Name, printable(check.Problem.Error()))
					verdict = exitCode(1)
				}
			}
			if err := table.Flush(); err != nil {
				return err
			}
			return verdict
		},
	}
	cmd.Flags().StringVar(&dir, "worker-dir", worker.DefaultDir, "the folder that a worker on this machine has as its --dir")
	return cmd
}

// fleetChecks runs one job on the dispatcher that the other commands would use.
func fleetChecks(ctx context.Context) []devstack.Check {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	dispatcher := devstack.Check{Name: "dispatcher", Optional: os.Getenv("SANDQ_URL") == ""}
	config, err := client.ConfigFromEnv()
	config.Patience, dispatcher.Found = -1, config.URL
	var c *client.Client
	if err == nil {
		c, err = client.New(config)
	}
	var workers []api.Worker
	if err == nil {
		defer c.Close()
		workers, err = c.Workers(ctx)
	}
	checks := []devstack.Check{dispatcher, {Name: "workers", Found: fmt.Sprintf("%d alive", len(workers))}}
	switch {
	case hasCode(err, api.CodeScopeMissing):
		checks = checks[:1] // only an admin sees them
	case err != nil:
		dispatcher.Problem = err
		return []devstack.Check{dispatcher}
	case len(workers) == 0:
		return []devstack.Check{dispatcher, {Name: "workers", Problem: errors.New("none is alive: start one, or read its log")}}
	}
	probe := devstack.Check{Name: "a job"}
	request := api.JobRequest{Name: "sandq doctor", Argv: []string{"true"}, Priority: api.PriorityHigh, StartWithinS: 20}
	job, err := c.Run(ctx, request)
	if hasCode(err, api.CodePriorityNotAllowed) {
		request.Priority = api.PriorityNormal
		job, err = c.Run(ctx, request)
	}
	switch {
	case err != nil:
		probe.Problem = err
	case job.Error != nil:
		probe.Problem = job.Error
	default:
		probe.Found = fmt.Sprintf("%s on %s after %.0f ms in the queue", job.Status, job.Worker, job.QueueMS)
	}
	return append(checks, probe)
}
