package main

import (
	"cmp"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

// gather reads pages until it has limit values, or all.
func gather[T any](limit int, page func(limit int, cursor string) (values []T, next string, err error)) (all []T, err error) {
	for cursor, more := "", true; more && len(all) < limit; more = cursor != "" {
		var values []T
		if values, cursor, err = page(min(limit-len(all), listPage), cursor); err != nil {
			return nil, err
		}
		all = append(all, values...)
	}
	return all, nil
}

func sessionListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List sessions, newest first"}
	asJSON := cmd.Flags().Bool("json", false, "print each session as one line of JSON")
	limit := cmd.Flags().IntP("limit", "n", 20, "list at most `N` sessions")
	var options client.SessionListOptions
	cmd.Flags().StringVar((*string)(&options.State), "state", "", "list only sessions in this `STATE`: active, parked, paused, hibernated, ended or lost")
	cmd.Flags().StringVarP(&options.Key, "key", "k", "", "list only sessions that have, or had, this `KEY`")
	cmd.Flags().StringVarP(&options.Label, "label", "l", "", "list only sessions with the label `KEY[=VALUE]`")
	cmd.Flags().StringVar(&options.Worker, "worker", "", "list only sessions on the worker with this `ID`")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		return cmp.Or(listArgs(cmd, args, *limit), refuseEmpty(cmd, "key", "label", "worker"))
	}
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		sessions, err := gather(*limit, func(limit int, cursor string) ([]api.Session, string, error) {
			options.Limit, options.Cursor = limit, cursor
			page, err := c.ListSessions(cmd.Context(), options)
			if err != nil {
				return nil, "", err
			}
			return page.Sessions, page.Next, nil
		})
		if err != nil {
			return err
		}
		if *asJSON {
			return printEach(out, sessions)
		}
		rows := [][]string{{"ID", "STATE", "REASON", "CREATED", "TEMPLATE", "KEY"}}
		for _, s := range sessions {
			rows = append(rows, []string{s.ID, string(s.State), string(s.Reason), localTime(s.CreatedAt), s.Template, s.Key})
		}
		return printTable(out.stdout, rows)
	})
	return cmd
}

func sessionJobsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "jobs ID", Short: "List a session's jobs, newest first"}
	asJSON := cmd.Flags().Bool("json", false, "print each job as one line of JSON, without its output")
	limit := cmd.Flags().IntP("limit", "n", 20, "list at most `N` jobs")
	status := cmd.Flags().String("status", "", "list only jobs with this `STATUS`")
	cmd.Args = cobra.MatchAll(oneID("session"), func(cmd *cobra.Command, _ []string) error { return listArgs(cmd, nil, *limit) })
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		jobs, err := gather(*limit, func(limit int, cursor string) ([]api.JobInfo, string, error) {
			page, err := c.SessionJobs(cmd.Context(), args[0], client.ListOptions{Status: api.Status(*status), Limit: limit, Cursor: cursor})
			if err != nil {
				return nil, "", err
			}
			return page.Jobs, page.Next, nil
		})
		if err != nil {
			return err
		}
		if *asJSON {
			return printEach(out, jobs)
		}
		return printJobs(out.stdout, jobs)
	})
	return cmd
}

func printSession(w io.Writer, s *api.Session) error {
	var rows fields
	add := rows.add
	add("id", s.ID)
	add("key", s.Key)
	add("state", string(s.State))
	add("reason", string(s.Reason))
	add("template", s.Template)
	add("image", s.Image)
	add("snapshot", s.Snapshot)
	add("worker", s.Worker)
	add("workdir", s.Workdir)
	add("created", localTime(s.CreatedAt))
	rows.addTime("restored from", s.RestoredFrom)
	rows.addTime("files saved", s.SavedAt)
	add("checkpoint", s.Checkpoint)
	if s.Error != nil {
		add("last save or wake", "failed: "+s.Error.Error())
	}
	rows.addTime("idles", s.IdlesAt)
	rows.addTime("hibernates", s.HibernatesAt)
	switch {
	case s.EndedAt != nil:
		add("ended", localTime(*s.EndedAt))
	case s.ExpiresAt != nil:
		add("expires", localTime(*s.ExpiresAt))
	default:
		add("expires", "never")
	}
	if s.IdleTimeoutS > 0 {
		add("when idle", string(s.OnIdle)+" after "+api.Seconds(s.IdleTimeoutS).String())
	}
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		add("label", key+"="+s.Labels[key])
	}
	return printTable(w, rows)
}
