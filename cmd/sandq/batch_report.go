package main

import (
	"fmt"
	"strings"

	"github.com/sandq/sandq/client/batchrun"
)

// maxProblemsShown keeps a file of another kind from flooding the terminal.
const maxProblemsShown = 100

// batchReporter prints the events of a "sandq batch run".
type batchReporter struct {
	out     *console
	fresh   bool
	retries int
	// progress is set once the input has been read.
	progress    *progress
	invalidRows int
}

func (r *batchReporter) print(event batchrun.Event) {
	switch e := event.(type) {
	case batchrun.InvalidRow:
		r.printInvalid(e)
	case batchrun.Started:
		r.printStarted(e)
	case batchrun.Superseded:
		r.out.note("the earlier batch for %s may still be running; \"sandq batch cancel %s\" stops it", e.Path, e.BatchID)
	case batchrun.MovedAside:
		r.out.note("%s had other content, which is now in %s", e.Path, e.NewPath)
	case batchrun.TemplatesChanged:
		r.out.note("the template %s has changed since this batch began, and the rows sent before keep the old one; to run all under the new one, cancel the batch and add --fresh",
			strings.Join(e.Templates, " and "))
	case batchrun.Progress:
		r.progress.update(e)
	case batchrun.Waiting:
		r.out.note("waiting: %s", e.Reason)
	case batchrun.OutputDeleted:
		r.out.note("the output of line %d was deleted before it was fetched, and more may be. Unlike --retention or a purge, --delete-saved never does that", e.Line)
	case batchrun.Retrying:
		r.out.note("retry %d of %d, for %s", e.Round, r.retries, plural(e.Rows, "row"))
	}
}

func (r *batchReporter) printInvalid(row batchrun.InvalidRow) {
	where := fmt.Sprintf("line %d", row.TextLine)
	if row.Line != row.TextLine {
		where = fmt.Sprintf("row %d, on %s", row.Line, where)
	}
	if field := row.Err.Details.Field; field != "" {
		where += ", field " + field
	}
	r.invalidRows++
	if r.invalidRows <= maxProblemsShown {
		r.out.note("%s: %v", where, row.Err)
	} else if r.invalidRows == maxProblemsShown+1 {
		r.out.note("further bad rows are only counted")
	}
}

func (r *batchReporter) printStarted(e batchrun.Started) {
	if !e.Resumed {
		r.out.note("batch %s: %s", e.Batch.ID, plural(e.Rows-e.Invalid, "row"))
		return
	}
	advice := "--fresh starts a new one"
	if r.fresh {
		advice = "cancel it first to start yet another"
	}
	r.out.note("resuming batch %s from %s: %d of %d rows have ended; %s",
		e.Batch.ID, localTime(e.Batch.CreatedAt), endedRows(e.Batch), e.Rows, advice)
}
