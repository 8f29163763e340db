package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

// listPage is the most jobs that one request asks for.
const listPage = 100

func jobCommand() *cobra.Command {
	return group("job", "Inspect, follow, feed, signal, cancel, delete and list jobs",
		jobGetCommand(), jobWhyCommand(), jobLogsCommand(), jobOutputsCommand(), jobCancelCommand(), jobDeleteCommand(), jobListCommand(),
		jobResultsCommand(), jobStdinCommand(), jobSignalCommand())
}

// withClient makes the body of a command that talks to a dispatcher.
func withClient(body func(*cobra.Command, []string, *client.Client, *console) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, out, err := connect(cmd)
		if err != nil {
			return err
		}
		defer c.Close()
		return body(cmd, args, c, out)
	}
}

// oneID takes the id of a job, a batch, a session or a snapshot as the only argument.
func oneID(kind string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return usageError(cmd, "give the id of one %s, from \"sandq %[1]s list\"", kind)
		}
		return nil
	}
}

func listArgs(cmd *cobra.Command, args []string, limit int) error {
	switch {
	case len(args) > 0:
		return usageError(cmd, "list takes no argument, but got %q", args[0])
	case limit < 1:
		return usageError(cmd, "--limit must be at least 1")
	}
	return nil
}

func jobGetCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "get ID", Short: "Show a job as it stands", Args: oneID("job")}
	asJSON := cmd.Flags().Bool("json", false, "print the job as JSON, with its output")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		if *asJSON {
			job, err := c.Get(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return out.json(job)
		}
		job, err := c.Info(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if job.Passed != nil && !*job.Passed { // its cases come with its output
			whole, err := c.Get(cmd.Context(), job.ID)
			if err != nil {
				return err
			}
			job = &whole.JobInfo
		}
		if job.Status == api.StatusQueued {
			waiting, err := c.Waiting(cmd.Context(), job.ID)
			if err != nil {
				return err
			}
			job.Waiting = waiting.Message
		}
		return printJob(out.stdout, job)
	})
	return cmd
}

func jobLogsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "logs ID", Short: "Print a job's output", Args: oneID("job")}
	live := cmd.Flags().BoolP("follow", "f", false, "stream the output from its start until the job ends")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		if *live {
			job, err := follow(cmd.Context(), c, out, args[0])
			if err == nil {
				out.noteResult(job)
				out.noteReset(job, resetOfAnyJob)
			}
			return err
		}
		job, err := c.Get(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if !job.Status.Final() {
			return fmt.Errorf("job %s is still %s. Add --follow to see its output so far, and the rest as it comes", job.ID, job.Status)
		}
		defer out.noteReset(&job.JobInfo, resetOfAnyJob)
		defer out.noteResult(&job.JobInfo)
		return errors.Join(out.write(api.Stdout, job.RawStdout()), out.write(api.Stderr, job.RawStderr()))
	})
	return cmd
}

func jobCancelCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cancel ID", Short: "Cancel a job, and wait until it has ended", Args: oneID("job")}
	asJSON := cmd.Flags().Bool("json", false, "print the final job as JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		job, err := c.Cancel(cmd.Context(), args[0])
		if err == nil && !job.Status.Final() {
			job, err = c.Wait(cmd.Context(), args[0])
		}
		if err != nil {
			return err
		}
		if job.Status != api.StatusCanceled {
			out.note("the job ended before it could be canceled")
		}
		if *asJSON {
			return out.json(job)
		}
		_, err = fmt.Fprintln(out.stdout, job.Status)
		return err
	})
	return cmd
}

func jobListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List jobs, newest first"}
	asJSON := cmd.Flags().Bool("json", false, "print each job as one line of JSON, without its output")
	limit := cmd.Flags().IntP("limit", "n", 20, "list at most `N` jobs")
	status := cmd.Flags().String("status", "", "list only jobs with this `STATUS`")
	search := cmd.Flags().String("search", "", "list only jobs whose id or name has this `TEXT`")
	label := cmd.Flags().String("label", "", "list only jobs with the label `KEY[=VALUE]`")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *status != "" && !slices.Contains(api.Statuses(), api.Status(*status)) {
			return usageError(cmd, "--status must be one of %v", api.Statuses())
		}
		return listArgs(cmd, args, *limit)
	}
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		jobs, err := gather(*limit, func(limit int, cursor string) ([]api.JobInfo, string, error) {
			page, err := c.List(cmd.Context(), client.ListOptions{Status: api.Status(*status), Search: *search, Label: *label, Limit: limit, Cursor: cursor})
			if err != nil {
				return nil, "", err
			}
			return page.Jobs, page.Next, nil
		})
		if err != nil {
			return err
		}
		if !*asJSON {
			return printJobs(out.stdout, jobs)
		}
		return printEach(out, jobs)
	})
	return cmd
}
