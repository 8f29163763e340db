package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/jsonl"
)

// maxProblemsShown keeps a file of another kind from flooding the terminal.
const maxProblemsShown = 100

// batchRun is one "sandq batch run". Every step is safe to repeat, so resuming is
// running again, less the steps that the batch shows to be done.
type batchRun struct {
	client *client.Client
	out    *console

	defaults           api.BatchDefaults
	fresh, skipInvalid bool
	retries            int
	outPath            string
	// stream is set when OUT is not a file.
	stream io.Writer

	input    *batchInput
	invalid  int
	state    *stateFile
	progress *progress
	// batch is as it last stood, and nil until it exists.
	batch *api.Batch
	log   *resultLog
	// streamed counts the input's rows that the stream is past.
	streamed int
}

func (r *batchRun) run(ctx context.Context) error {
	r.progress = startProgress(r.out, r.stream == nil || !isTerminal(r.stream))
	err := r.begin(ctx)
	if err == nil {
		err = r.submit(ctx)
	}
	if err == nil {
		err = r.collect(ctx)
	}
	r.progress.stop()
	if r.log == nil {
		return r.stopped(err)
	}
	defer r.log.file.Close()
	if r.stream == nil {
		err = errors.Join(err, r.log.tidy(r.outPath))
	}
	r.state.Done = r.state.Done || err == nil
	if err := errors.Join(err, r.state.save()); err != nil {
		return r.stopped(err)
	}
	return r.summarize()
}

// begin finds or creates the batch, and opens OUT. It queues nothing.
func (r *batchRun) begin(ctx context.Context) error {
	if r.invalid > 0 && !r.skipInvalid || r.invalid == len(r.input.rows) {
		return r.check(ctx) // to show the other bad rows too
	}
	id, batch, err := r.find(ctx)
	if err != nil {
		return err
	}
	if batch == nil || batch.State == api.BatchOpen {
		if err := r.check(ctx); err != nil {
			return err
		}
	}
	if batch != nil {
		other := "--fresh starts a new one"
		if r.fresh {
			other = "cancel it first to start yet another"
		}
		r.out.note("resuming batch %s from %s: %d of %d rows have ended; %s", id, localTime(batch.CreatedAt), ended(batch), len(r.input.rows), other)
	} else if batch, err = r.client.CreateBatch(ctx, api.BatchRequest{ID: id, Defaults: r.defaults}); err != nil {
		return err
	} else {
		r.out.note("batch %s: %s", id, plural(len(r.input.rows)-r.invalid, "row"))
	}
	if err := r.openLog(batch); err != nil {
		return err
	}
	r.batch = batch
	return nil
}

// find returns the id of this run's batch, and the batch if it exists.
func (r *batchRun) find(ctx context.Context) (string, *api.Batch, error) {
	state := r.state
	known := state.Input == r.input.digest
	// The command that began a batch also resumes it, though it says --fresh.
	if r.fresh && (!known || !state.Fresh || state.Done) {
		return api.NewID(), nil, nil
	}
	id := r.input.digest[:26]
	if known {
		id = state.Batch
	}
	batch, err := r.client.GetBatch(ctx, id)
	gone := hasCode(err, api.CodeBatchExpired) ||
		known && (hasCode(err, api.CodeBatchNotFound) || err == nil && !batch.CreatedAt.Equal(state.CreatedAt))
	switch {
	case r.fresh && (gone || err == nil && batch.Canceled):
		return api.NewID(), nil, nil
	case gone:
		return "", nil, api.NewError(api.CodeBatchExpired, "these rows were submitted as batch %s, which has expired or is on another dispatcher", id).
			Suggest("Nothing was run or written. Add --fresh to run every row again.")
	case hasCode(err, api.CodeBatchNotFound):
		return id, nil, nil
	}
	return id, batch, err
}

// check has the dispatcher look at every row, and refuses a file that has bad ones.
func (r *batchRun) check(ctx context.Context) error {
	name, total := r.input.name, len(r.input.rows)
	if total == 0 {
		return fmt.Errorf("%s has no rows. Write one job a line, such as {\"shell\": \"echo hi\"}", name)
	}
	passed := r.progress.phase("checking", total)
	err := inBlocks(ctx, r.input, func(ctx context.Context, rows rowSeq) (problems []api.BatchProblem, err error) {
		err = r.client.CheckBatch(ctx, r.defaults, rows, func(problem api.BatchProblem) error {
			problems = append(problems, problem)
			return nil
		})
		return problems, err
	}, func(problems []api.BatchProblem, rows int64) {
		for _, problem := range problems {
			if row := r.input.row(problem.Line); row != nil && !row.invalid {
				row.invalid = true
				r.noteInvalid(row.Place, problem.Error)
			}
		}
		passed(rows)
	})
	switch {
	case err != nil:
		return err
	case r.invalid == total:
		return fmt.Errorf("no row of %s is valid, so nothing was queued", name)
	case r.invalid > 0 && !r.skipInvalid:
		return fmt.Errorf("%s has %s among %d, so nothing was queued. Correct the file, or add --skip-invalid", name, plural(r.invalid, "bad row"), total)
	}
	return nil
}

func (r *batchRun) noteInvalid(place jsonl.Place, cause *api.Error) {
	where := fmt.Sprintf("line %d", place.TextLine)
	if place.Line != place.TextLine {
		where = fmt.Sprintf("row %d, on %s", place.Line, where)
	}
	if field := cause.Details.Field; field != "" {
		where += ", field " + field
	}
	if r.invalid++; r.invalid <= maxProblemsShown {
		r.out.note("%s: %v", where, cause)
	} else if r.invalid == maxProblemsShown+1 {
		r.out.note("further bad rows are only counted")
	}
}

// openLog takes up OUT if it is this batch's, and otherwise sets it aside.
func (r *batchRun) openLog(batch *api.Batch) (err error) {
	if r.stream != nil {
		var spool *os.File
		if spool, err = namelessFile(); err == nil {
			r.log = newResultLog(spool)
		}
		return err
	}
	state := &r.state.batchState
	if state.Batch == batch.ID && state.CreatedAt.Equal(batch.CreatedAt) {
		if r.log, err = openResultLog(r.outPath, batch.ID); !errors.Is(err, errForeignLine) {
			return err
		}
		state.Cursor = ""
	} else {
		if state.Batch != "" && !state.Done {
			r.out.note("the earlier batch for %s may still be running; \"sandq batch cancel %s\" stops it", r.outPath, state.Batch)
		}
		*state = batchState{Input: r.input.digest, Batch: batch.ID, CreatedAt: batch.CreatedAt, Fresh: r.fresh}
	}
	aside, err := setAside(r.outPath)
	if err != nil {
		return err
	}
	if aside != "" {
		r.out.note("%s had other content, which is now in %s", r.outPath, aside)
	}
	if err := r.state.save(); err != nil {
		return err
	}
	r.log, err = openResultLog(r.outPath, batch.ID)
	return err
}

// submit sends every row. Those that the batch has already change nothing.
func (r *batchRun) submit(ctx context.Context) error {
	if r.batch.State != api.BatchOpen {
		return nil
	}
	err := r.send(ctx)
	// A row can be refused after the check, as when its template's first build fails.
	for r.skipInvalid && r.skipRefused(err) {
		// By now a check may find the other rows with that fault, all at once.
		if err = r.check(ctx); err == nil {
			err = r.send(ctx)
		}
	}
	// The summary tells of the rows that a batch which was canceled meanwhile lacks.
	if err == nil || hasCode(err, api.CodeBatchClosed) {
		_, err = r.client.CloseBatch(ctx, r.batch.ID)
	}
	return err
}

func (r *batchRun) send(ctx context.Context) error {
	passed := r.progress.phase("submitting", len(r.input.rows))
	return inBlocks(ctx, r.input, func(ctx context.Context, rows rowSeq) (any, error) {
		return nil, r.client.AppendBatch(ctx, r.batch.ID, rows)
	}, func(_ any, rows int64) { passed(rows) })
}

// skipRefused marks a row as invalid if err is a lasting refusal of it, and reports whether it did.
func (r *batchRun) skipRefused(err error) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok || refusal.HTTPStatus() >= http.StatusInternalServerError || refusal.Code == api.CodeBatchClosed {
		return false
	}
	row := r.input.row(refusal.Details.Line)
	if row == nil || row.invalid {
		return false
	}
	row.invalid = true
	refusal.Message = strings.TrimPrefix(refusal.Message, fmt.Sprintf("line %d: ", row.Line))
	r.noteInvalid(row.Place, refusal)
	return true
}

func hasCode(err error, code api.Code) bool {
	e, ok := errors.AsType[*api.Error](err)
	return ok && e.Code == code
}
