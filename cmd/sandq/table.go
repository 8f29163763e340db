package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sandq/sandq/api"
)

// printTable aligns rows, whose cells may hold anyone's text.
func printTable(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = printable(cell)
		}
		if _, err := fmt.Fprintln(table, strings.Join(row, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

func printJobs(w io.Writer, jobs []api.JobInfo) error {
	rows := [][]string{{"ID", "STATUS", "EXIT", "CREATED", "RAN", "TEMPLATE", "NAME"}}
	for _, job := range jobs {
		exit, ran := "-", "-"
		if job.ExitCode != nil {
			exit, ran = strconv.Itoa(*job.ExitCode), millis(job.RunMS)
		}
		rows = append(rows, []string{job.ID, string(job.Status), exit, localTime(job.CreatedAt), ran, job.Template, job.Name})
	}
	return printTable(w, rows)
}

// fields are the rows of a table of names and values.
type fields [][]string

// add leaves an empty value out.
func (f *fields) add(name, value string) {
	if value != "" {
		*f = append(*f, []string{name, value})
	}
}

// addTime leaves an absent time out.
func (f *fields) addTime(name string, t *time.Time) {
	if t != nil {
		f.add(name, localTime(*t))
	}
}

// printJob prints the fields that a job has so far, one a line.
func printJob(w io.Writer, job *api.JobInfo) error {
	var rows fields
	add := rows.add
	add("id", job.ID)
	add("name", job.Name)
	if job.Batch != "" {
		add("batch", fmt.Sprintf("%s, line %d", job.Batch, job.Line))
	}
	add("retry of", job.RetryOf)
	add("status", string(job.Status))
	add("verdict", string(job.Verdict))
	if job.CasesPassed != nil {
		passed := strconv.Itoa(*job.CasesPassed)
		if job.CasesTotal != nil {
			passed += fmt.Sprintf(" of %d", *job.CasesTotal)
		}
		add("cases passed", passed)
	}
	if job.Score != nil {
		add("score", fmt.Sprintf("%.4g", *job.Score))
	}
	add("waiting", job.Waiting)
	if job.ExitCode != nil {
		add("exit code", strconv.Itoa(*job.ExitCode))
	}
	if job.Signal != nil {
		add("signal", strconv.Itoa(*job.Signal))
	}
	if job.Error != nil {
		add("error", job.Error.Error())
	}
	add("session", job.Session)
	if job.StateReset {
		add("state reset", resetOfAnyJob)
	}
	add("template", job.Template)
	add("image", job.ImageDigest)
	add("worker", job.Worker)
	add("attempts", strconv.Itoa(job.Attempts))
	add("created", localTime(job.CreatedAt))
	if job.FinishedAt != nil {
		add("finished", localTime(*job.FinishedAt))
		add("queued for", millis(job.QueueMS))
	}
	if job.Status.Final() && job.Attempts > 0 {
		add("ran for", millis(job.RunMS))
		add("CPU time", millis(job.CPUMS))
		add("peak memory", mebibytes(job.PeakMemoryBytes))
		add("stdout", streamSize(job.StdoutBytes, job.StdoutTruncated))
		add("stderr", streamSize(job.StderrBytes, job.StderrTruncated))
	}
	if job.OutputDeleted {
		add("output", "deleted")
	} else if job.OutputLost {
		add("output", "some was lost")
	}
	for _, key := range slices.Sorted(maps.Keys(job.Labels)) {
		add("label", key+"="+job.Labels[key])
	}
	if job.Verdict == api.VerdictBuildError && job.Build != nil {
		rows.addLines("build", job.Build.Stdout+job.Build.Stderr)
	}
	return printTable(w, append(rows, explainVerdict(job)...))
}

func streamSize(bytes int64, truncated bool) string {
	if truncated {
		return fmt.Sprintf("%d bytes, truncated", bytes)
	}
	return fmt.Sprintf("%d bytes", bytes)
}

func localTime(t time.Time) string { return t.Local().Format(time.DateTime) }

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

func millis(ms float64) string {
	if ms < 1000 {
		return fmt.Sprintf("%.1fms", ms)
	}
	return api.Seconds(ms / 1000).Round(10 * time.Millisecond).String()
}
