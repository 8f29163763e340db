package main

import (
	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/client/batchrun"
)

// filterFlags select results.
type filterFlags struct {
	statuses, verdicts []string
	label              string
}

func (f *filterFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&f.statuses, "status", nil, "only the rows with one of these `STATUSES`")
	cmd.Flags().StringSliceVar(&f.verdicts, "verdict", nil, "only the rows with one of these `VERDICTS`")
	cmd.Flags().StringVar(&f.label, "label", "", "only the rows with the label `KEY[=VALUE]`")
}

func (f *filterFlags) filter() api.ResultFilter {
	return api.ResultFilter{Statuses: converted[api.Status](f.statuses), Verdicts: converted[api.Verdict](f.verdicts), Label: f.label}
}

func converted[T ~string](texts []string) (values []T) {
	for _, text := range texts {
		values = append(values, T(text))
	}
	return values
}

func batchRerunCommand() *cobra.Command {
	var run batchRunFlags
	var filter filterFlags
	var rerun batchrun.Rerun
	cmd := &cobra.Command{
		Use:   "rerun FILE RESULTS -o OUT",
		Short: "Run chosen rows of an earlier run again, with other limits if you like",
		Long: `Run again those rows of FILE whose results in RESULTS are as the flags say.

They keep their line numbers and the earlier run's defaults, but give its --env
again. A limit that you give here replaces the rows' own. RESULTS stays as it is:
"sandq batch summary RESULTS OUT" counts the two together.`,
		Example: `  sandq batch rerun jobs.jsonl results.jsonl -o again.jsonl --verdict time_limit --timeout 20`,
	}
	cmd.Flags().SortFlags = false
	run.register(cmd)
	filter.register(cmd)
	cmd.Flags().Int64SliceVar(&rerun.Lines, "lines", nil, "only the rows on these `LINES`")
	registerLimits(cmd, &rerun.Limits, &rerun.BuildLimits)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		rerun.Filter = filter.filter()
		switch {
		case len(args) != 2:
			return usageError(cmd, "give the file of jobs, and the file of its earlier results")
		case rerun.Filter.IsZero() && rerun.Lines == nil:
			return usageError(cmd, "choose rows with --status, --verdict, --label or --lines. \"sandq batch run --fresh\" runs all of them again")
		}
		if err := (&api.JobRequest{Code: new(""), Limits: rerun.Limits, BuildLimits: rerun.BuildLimits}).Validate(); err != nil {
			return err
		}
		return run.check(cmd)
	}
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		rerun.Results = args[1]
		run.options.Rerun = &rerun
		return run.runFile(cmd, c, out, args[0])
	})
	return cmd
}
