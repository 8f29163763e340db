package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func workersCommand() *cobra.Command {
	cmd := workersListCommand()
	cmd.Use, cmd.Aliases, cmd.Short = "workers", []string{"worker"}, "List, drain and resume workers"
	cmd.AddCommand(workersListCommand(), workersDrainCommand(), workersResumeCommand())
	return cmd
}

func workersListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List live workers", Args: noSubcommand}
	asJSON := cmd.Flags().Bool("json", false, "print each worker as one line of JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		workers, err := c.Workers(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return printEach(out, workers)
		}
		if len(workers) == 0 {
			out.note("no worker is alive: start one, or read its log")
		}
		return printWorkers(out.stdout, workers)
	})
	return cmd
}

func printWorkers(w io.Writer, workers []api.Worker) error {
	rows := [][]string{{"ID", "GROUP", "STATE", "SLOTS", "JOBS", "SESSIONS", "MEMORY", "WARM", "STARTED", "NOTES"}}
	for _, worker := range workers {
		var notes []string
		if worker.Stopping {
			notes = append(notes, "stopping")
		}
		if worker.LowDisk {
			notes = append(notes, "short of disk")
		}
		if worker.Fault != "" {
			notes = append(notes, worker.Fault)
		}
		rows = append(rows, textCells(worker.ID, worker.Group, worker.State, outOf(worker.BusySlots, worker.Slots), worker.Jobs, outOf(worker.Sessions, worker.MaxSessions),
			fmt.Sprint(worker.MemoryMB, " MiB"), worker.Pool.Ready, localTime(worker.StartedAt), strings.Join(notes, "; ")))
	}
	return printTable(w, rows)
}

func oneWorker(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return usageError(cmd, "give the id of one worker, from \"sandq workers\"")
	}
	return nil
}

func workersDrainCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "drain ID", Short: "Have a worker finish its jobs, hibernate its sessions, and take no more until it is resumed"}
	var options client.DrainOptions
	var timeout seconds
	asJSON := cmd.Flags().Bool("json", false, "print the worker as JSON")
	wait := cmd.Flags().Bool("wait", false, "return only once it has no job or session left")
	cmd.Flags().Var(&timeout, "timeout", "wait, and exit with 124 if it is still draining after this long")
	cmd.Flags().BoolVar(&options.EndSessions, "end-sessions", false, "cancel the running jobs of its sessions, and hibernate them at once; their files are kept")
	cmd.Args = oneWorker
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		worker, err := c.DrainWorker(cmd.Context(), args[0], options)
		if err == nil && (*wait || timeout > 0) {
			worker, err = awaitDrained(cmd.Context(), c, out, worker, timeout)
		}
		if err != nil {
			return err
		}
		return printWorkerState(out, worker, *asJSON)
	})
	return cmd
}

func awaitDrained(ctx context.Context, c *client.Client, out *console, worker *api.Worker, timeout seconds) (*api.Worker, error) {
	if worker.Jobs+worker.Sessions > 0 {
		out.note("waiting for what is left: jobs %d, sessions %d", worker.Jobs, worker.Sessions)
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, api.Seconds(float64(timeout)))
		defer cancel()
	}
	drained, err := c.AwaitDrained(ctx, worker.ID)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		out.note("worker %s is still draining; wait longer, cancel its jobs, or add --end-sessions", worker.ID)
		return nil, exitTimedOut
	}
	return drained, err
}

func workersResumeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "resume ID", Short: "Have a drained worker take jobs again", Args: oneWorker}
	asJSON := cmd.Flags().Bool("json", false, "print the worker as JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		worker, err := c.ResumeWorker(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if worker.Stopping {
			out.note("its process is stopping, so it takes jobs only once it has been started again")
		}
		return printWorkerState(out, worker, *asJSON)
	})
	return cmd
}

func printWorkerState(out *console, worker *api.Worker, asJSON bool) error {
	if asJSON {
		return out.json(worker)
	}
	_, err := fmt.Fprintln(out.stdout, worker.State)
	return err
}
