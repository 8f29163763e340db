package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client/batchrun"
)

// scoreFlags say which scores to print.
type scoreFlags struct {
	by string
	k  []int
	// asked says that one of them was given.
	asked bool
}

func (f *scoreFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.by, "by", batchrun.ByName, "what the samples of one problem share, for pass@k: name or label:`KEY`")
	cmd.Flags().IntSliceVarP(&f.k, "pass-at", "k", nil, "print pass@`K` (default 1, 10 and 100, as far as there are samples)")
}

func (f *scoreFlags) check(cmd *cobra.Command) error {
	f.asked = cmd.Flags().Changed("by") || cmd.Flags().Changed("pass-at")
	switch {
	case !batchrun.ValidGrouping(f.by):
		return usageError(cmd, "--by is %s, but must be name or label:KEY", api.Quote(f.by))
	case slices.ContainsFunc(f.k, func(k int) bool { return k < 1 }):
		return usageError(cmd, "-k must be at least 1")
	}
	return nil
}

// ks returns each k to print pass@k for.
func (f *scoreFlags) ks(scores *batchrun.Scores) []int {
	if f.k != nil {
		return f.k
	}
	return slices.DeleteFunc([]int{1, 10, 100}, func(k int) bool { return k > scores.FewestSamples })
}

// lines describes the scores, or says why there are none.
func (f *scoreFlags) lines(scores *batchrun.Scores) []string {
	mean, known := scores.Mean()
	if !known {
		return []string{fmt.Sprintf("no score, because of %s with a failed checker or without a result (%s)",
			plural(len(scores.Unscored), "row"), someLines(scores.Unscored))}
	}
	lines := []string{fmt.Sprintf("%s in these %s, by %s", plural(scores.Problems, "problem"), plural(scores.Rows, "row"), f.by)}
	if scores.Ungrouped > 0 {
		lines[0] += fmt.Sprintf("; each of the %s without one counts as a problem", plural(scores.Ungrouped, "row"))
	}
	for _, k := range f.ks(scores) {
		if chance, known := scores.PassAt(k); known {
			lines = append(lines, fmt.Sprintf("pass@%d: %.4f", k, chance))
		} else {
			lines = append(lines, fmt.Sprintf("pass@%d: needs %[1]d samples of each problem, and one has %d", k, scores.FewestSamples))
		}
	}
	return append(lines, fmt.Sprintf("mean score: %.4f", mean))
}

func batchSummaryCommand() *cobra.Command {
	var flags scoreFlags
	cmd := &cobra.Command{
		Use:   "summary RESULTS...",
		Short: "Count the verdicts in a file of results, and print pass@k",
		Long: `Count the verdicts in the results of "sandq batch run" (- for stdin), and print pass@k.
Results of different files of jobs add up. Of the same file, as after "sandq batch
rerun", a row in a later file replaces the one with its line.

It exits 1, and prints no score, while a row is missing or could not be judged.`,
		Example: `  sandq batch summary results.jsonl -k 1,5 --by label:task`,
	}
	flags.register(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print the summary as JSON")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usageError(cmd, "give a file of results, or - for stdin")
		}
		return flags.check(cmd)
	}
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		out, scorer := newConsole(cmd), batchrun.Scorer{By: flags.by}
		for _, path := range paths {
			scorer.Source = batchrun.SourceOf(path)
			if scorer.Source == "" && len(paths) > 1 {
				return fmt.Errorf("there is no %s.sandq that says whether its rows add to the other files' or replace them. Summarize it alone, or repeat its run with \"-o %[1]s\"", path)
			}
			rows, err := addResults(&scorer, path, cmd.InOrStdin())
			if err != nil {
				return err
			}
			if path != "-" && batchrun.Incomplete(path, rows) {
				out.note("no score, because %s lacks some rows. Repeat its \"sandq batch run\" to complete it", path)
				return exitNoVerdict
			}
		}
		scores := scorer.Scores()
		if scores.Rows == 0 {
			return fmt.Errorf("%s has no results", strings.Join(paths, " and "))
		}
		if err := flags.print(out, scores, *asJSON); err != nil || len(scores.Unscored) == 0 {
			return err
		}
		return exitNoVerdict
	}
	return cmd
}

func addResults(scorer *batchrun.Scorer, path string, file io.Reader) (rows int, _ error) {
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return 0, err
		}
		defer opened.Close()
		file = opened
	}
	// A retried row comes again in its batch. Rows of two batches in one file would replace each other.
	batchOfLine := map[int64]string{}
	for job, err := range batchrun.ReadResults(file) {
		if err != nil {
			return 0, fmt.Errorf("%s: %w", path, err)
		}
		if other, seen := batchOfLine[job.Line]; seen && other != job.Batch {
			return 0, fmt.Errorf("%s has line %d of two batches, %s and %s. Give each batch a file of its own", path, job.Line, other, job.Batch)
		}
		batchOfLine[job.Line] = job.Batch
		scorer.Add(job)
	}
	return len(batchOfLine), nil
}

func (f *scoreFlags) print(out *console, scores *batchrun.Scores, asJSON bool) error {
	if asJSON {
		return out.json(f.document(scores))
	}
	lines := []string{plural(scores.Rows, "row"), "statuses: " + tally(scores.Statuses, api.Statuses()...)}
	if len(scores.Verdicts) > 0 {
		lines = append(lines, "verdicts: "+tally(scores.Verdicts, api.Verdicts()...))
	}
	for _, line := range append(lines, f.lines(scores)...) {
		if _, err := fmt.Fprintln(out.stdout, printable(line)); err != nil {
			return err
		}
	}
	return nil
}

func (f *scoreFlags) document(scores *batchrun.Scores) map[string]any {
	passAt := map[string]float64{}
	for _, k := range f.ks(scores) {
		if chance, known := scores.PassAt(k); known {
			passAt[strconv.Itoa(k)] = chance
		}
	}
	document := map[string]any{
		"rows": scores.Rows, "statuses": scores.Statuses, "verdicts": scores.Verdicts, "problems": scores.Problems,
		"unscored": append([]int64{}, scores.Unscored...), "pass_at": passAt, "mean_score": nil,
	}
	if mean, known := scores.Mean(); known {
		document["mean_score"] = mean
	}
	return document
}
