package batchrun

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

// idLength is how much of the input's digest is the id of its batch.
const idLength = 26

// submitter gets an input's rows into a batch.
type submitter struct {
	client  *client.Client
	input   *input
	options Options
}

// findOrCreate returns the batch for the input, given the state that an earlier
// run left. It queues nothing.
func (s *submitter) findOrCreate(ctx context.Context, earlier state) (*api.Batch, error) {
	if s.validate() != nil {
		// The check ends with a refusal too, once it has reported the other invalid rows.
		return nil, s.check(ctx)
	}
	id, batch, err := s.find(ctx, earlier)
	if err != nil {
		return nil, err
	}
	resumed := batch != nil
	if resumed {
		if err := s.checkTemplates(ctx, batch, earlier); err != nil {
			return nil, err
		}
	}
	if !resumed || batch.State == api.BatchOpen {
		if err := s.check(ctx); err != nil {
			return nil, err
		}
	}
	if !resumed {
		batch, err = s.client.CreateBatch(ctx, api.BatchRequest{
			ID: id, Name: s.options.BatchName, Labels: s.options.Labels, Defaults: s.options.Defaults, RetentionS: s.options.RetentionS,
		})
		if err != nil {
			return nil, err
		}
	}
	s.options.OnEvent(Started{Batch: batch, Resumed: resumed, Rows: len(s.input.rows), Invalid: s.input.invalid})
	return batch, nil
}

// checkTemplates refuses to give out the results of a batch that has ended, if its rows would run differently now.
// A run that is only being completed goes on, and says so.
func (s *submitter) checkTemplates(ctx context.Context, batch *api.Batch, earlier state) error {
	changed, err := s.client.ChangedTemplates(ctx, batch.ID)
	if err != nil || len(changed) == 0 {
		return err
	}
	if interrupted := earlier.Batch == batch.ID && !earlier.Done; interrupted || batch.State != api.BatchFinished {
		s.options.OnEvent(TemplatesChanged{Templates: changed})
		return nil
	}
	return refusal{ErrTemplateChanged, fmt.Errorf("these rows have run as batch %s, but the template %s has changed since, so nothing was run or written. "+
		"\"sandq batch results %[1]s\" prints the old results", batch.ID, strings.Join(changed, " and "))}
}

// find returns the id of this run's batch, and the batch if it exists.
func (s *submitter) find(ctx context.Context, earlier state) (string, *api.Batch, error) {
	fresh := s.options.Fresh
	sameInput := earlier.Input == s.input.digest
	// The options that began a batch also resume it, even if they say Fresh.
	unfinishedFresh := sameInput && earlier.Fresh && !earlier.Done
	if fresh && !unfinishedFresh {
		return api.NewID(), nil, nil
	}
	id := s.input.digest[:idLength]
	if sameInput {
		id = earlier.Batch
	}
	batch, err := s.client.GetBatch(ctx, id)
	notFound := hasCode(err, api.CodeBatchNotFound)
	idReused := err == nil && !batch.CreatedAt.Equal(earlier.CreatedAt)
	gone := hasCode(err, api.CodeBatchExpired) || sameInput && (notFound || idReused)
	canceled := err == nil && batch.Canceled
	switch {
	case fresh && (gone || canceled):
		return api.NewID(), nil, nil
	case gone:
		detail := api.NewError(api.CodeBatchExpired, "these rows were submitted as batch %s, which has expired or is on another dispatcher", id).
			Suggest("Nothing was run or written. Set Fresh to run every row again.")
		return "", nil, refusal{ErrBatchGone, detail}
	case notFound:
		return id, nil, nil
	}
	return id, batch, err
}

// check has the dispatcher look at every row, and refuses an input that cannot run.
func (s *submitter) check(ctx context.Context) error {
	if len(s.input.rows) == 0 {
		return s.validate()
	}
	checkBlock := func(ctx context.Context, rows rowSeq) ([]api.BatchProblem, error) {
		var problems []api.BatchProblem
		err := s.client.CheckBatch(ctx, s.options.Defaults, rows, func(problem api.BatchProblem) error {
			problems = append(problems, problem)
			return nil
		})
		return problems, err
	}
	s.reportProgress(Checking, 0)
	err := sendBlocks(ctx, s.input, checkBlock, func(problems []api.BatchProblem, rowsDone int64) {
		for _, problem := range problems {
			if row := s.input.validRow(problem.Line); row != nil {
				s.input.reject(row, problem.Error)
			}
		}
		s.reportProgress(Checking, rowsDone)
	})
	if err != nil {
		return err
	}
	return s.validate()
}

// validate refuses an input that cannot run, by what is known of its rows so far.
func (s *submitter) validate() error {
	name, total, invalid := s.input.name, len(s.input.rows), s.input.invalid
	switch {
	case total == 0:
		return fmt.Errorf("%s has no rows. Write one job a line, such as {\"shell\": \"echo hi\"}", name)
	case invalid == total:
		return fmt.Errorf("no row of %s is valid, so nothing was queued", name)
	case invalid == 0 || s.options.SkipInvalid:
		return nil
	}
	noun := "rows"
	if invalid == 1 {
		noun = "row"
	}
	return refusal{ErrInvalidRows, fmt.Errorf("%s has %d bad %s among %d, so nothing was queued", name, invalid, noun, total)}
}

// submit sends every row to an open batch, and closes it. The rows that the batch
// has already change nothing.
func (s *submitter) submit(ctx context.Context, batch *api.Batch) error {
	if batch.State != api.BatchOpen {
		return nil
	}
	err := s.send(ctx, batch.ID)
	// A row can be refused after the check, as when its template's first build fails.
	for s.options.SkipInvalid && s.skipRefusedRow(err) {
		// By now a check may find the other rows with that fault, all at once.
		err = s.check(ctx)
		if err == nil {
			err = s.send(ctx, batch.ID)
		}
	}
	// A batch that was canceled meanwhile is closed. The summary lists the rows that it lacks.
	if err == nil || hasCode(err, api.CodeBatchClosed) {
		_, err = s.client.CloseBatch(ctx, batch.ID)
	}
	return err
}

func (s *submitter) send(ctx context.Context, batchID string) error {
	appendBlock := func(ctx context.Context, rows rowSeq) (struct{}, error) {
		return struct{}{}, s.client.AppendBatch(ctx, batchID, rows)
	}
	s.reportProgress(Submitting, 0)
	return sendBlocks(ctx, s.input, appendBlock, func(_ struct{}, rowsDone int64) {
		s.reportProgress(Submitting, rowsDone)
	})
}

// skipRefusedRow marks a row as invalid if err is a lasting refusal of it, and reports whether it did.
func (s *submitter) skipRefusedRow(err error) bool {
	cause, ok := errors.AsType[*api.Error](err)
	if !ok || cause.HTTPStatus() >= http.StatusInternalServerError || cause.Code == api.CodeBatchClosed {
		return false
	}
	row := s.input.validRow(cause.Details.Line)
	if row == nil {
		return false
	}
	cause.Message = strings.TrimPrefix(cause.Message, fmt.Sprintf("line %d: ", row.Line))
	s.input.reject(row, cause)
	return true
}

func (s *submitter) reportProgress(phase Phase, done int64) {
	s.options.OnEvent(Progress{Phase: phase, Done: done, Total: int64(len(s.input.rows))})
}
