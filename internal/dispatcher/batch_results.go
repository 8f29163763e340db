package dispatcher

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

const (
	// A page ends with the job that takes it past maxPageBytes.
	maxPageBytes = 4 << 20
	// recordsPerRead bounds the records that are read in vain when it does.
	recordsPerRead = 100
)

// resultCursor is a place in a batch's results.
type resultCursor struct {
	byLine bool
	// at is the last line that was given, or else how many results were.
	at int64
}

// finishPrefix keeps the cursors of the two orders apart.
const finishPrefix = "f"

func (c resultCursor) String() string {
	if c.byLine {
		return strconv.FormatInt(c.at, 10)
	}
	return finishPrefix + strconv.FormatInt(c.at, 10)
}

func parseResultCursor(order, text string) (resultCursor, error) {
	cursor := resultCursor{byLine: order == "line"}
	if !cursor.byLine && order != "" && order != "finish" {
		return cursor, api.Invalid("order", "is %s", api.Quote(order)).Suggest("Use finish or line.")
	}
	if text == "" {
		return cursor, nil
	}
	cursor.at, _ = strconv.ParseInt(strings.TrimPrefix(text, finishPrefix), 10, 64)
	if cursor.String() != text || cursor.at < 0 || cursor.at > api.MaxBatchLine {
		return cursor, badCursor(text)
	}
	return cursor, nil
}

func badCursor(text string) *api.Error {
	return api.Invalid("cursor", "is %s, which no page in this order has", api.Quote(text)).
		Suggest("Send the next of an earlier page of this batch with the same order, or none to start again.")
}

// batchResults returns the final jobs after a cursor. If there is none yet, it
// waits as the view says.
func (s *Service) batchResults(ctx context.Context, ref queue.BatchRef, cursor resultCursor, limit int, view View) (results *api.BatchResults, err error) {
	err = s.poll(ctx, view.Wait, func() (bool, error) {
		results, err = s.readResults(ctx, ref, cursor, limit, view.Output)
		return err == nil && (len(results.Jobs) > 0 || results.Done), err
	})
	if errors.Is(err, queue.ErrPastEnd) {
		return nil, badCursor(cursor.String())
	}
	return results, explainBatch(ref, err)
}

func (s *Service) readResults(ctx context.Context, ref queue.BatchRef, cursor resultCursor, limit int, withOutput bool) (*api.BatchResults, error) {
	read := s.ledger.ByFinish
	if cursor.byLine {
		read = s.ledger.ByLine
	}
	page, err := read(ctx, ref, cursor.at, limit)
	if err != nil {
		return nil, err
	}
	jobs, err := s.presentFinal(ctx, page.Jobs, withOutput)
	if err != nil {
		return nil, err
	}
	if !cursor.byLine {
		cursor.at += int64(len(jobs))
	} else if len(jobs) > 0 {
		cursor.at = jobs[len(jobs)-1].Line
	}
	return &api.BatchResults{
		Jobs: jobs, Next: cursor.String(), Batch: page.Batch.Info(s.cfg.Retention),
		Done: page.Batch.State() == api.BatchFinished && !page.More && len(jobs) == len(page.Jobs),
	}, nil
}

// presentFinal returns the jobs up to the first that is not final, or until they fill a page or the room in memory.
func (s *Service) presentFinal(ctx context.Context, refs []queue.Ref, withOutput bool) ([]api.Job, error) {
	jobs := []api.Job{}
	var size byteCounter
	for some := range slices.Chunk(refs, recordsPerRead) {
		records, err := s.ledger.GetAll(ctx, some)
		if err != nil {
			return nil, err
		}
		if len(records) < len(some) {
			return nil, queue.ErrExpired
		}
		records, needed := nextOfPage(records, withOutput, maxPageBytes-int64(size))
		if out := callOf(ctx).out; len(jobs) == 0 {
			if err := out.reserve(ctx, needed); err != nil {
				return nil, err
			}
		} else if !out.tryReserve(needed) { // the jobs so far would be in memory during a wait
			return jobs, nil
		}
		for _, record := range records {
			job, err := s.present(ctx, record, withOutput)
			if err == nil {
				err = size.add(job, record)
			}
			if err != nil {
				return nil, err
			}
			if jobs = append(jobs, *job); size >= maxPageBytes {
				return jobs, nil
			}
		}
		if len(records) < len(some) {
			break
		}
	}
	return jobs, nil
}

// nextOfPage returns the records up to the first that is not final, or until their
// output fills what is left of a page, and the size of that output.
func nextOfPage(records []*queue.Record, withOutput bool, left int64) (_ []*queue.Record, size int64) {
	for i, record := range records {
		if !record.Status().Final() || size >= left {
			return records[:i], size
		}
		if withOutput {
			size += storedBytes(record)
		}
	}
	return records, size
}

type byteCounter int

// add encodes a job to count it, unless no number of such jobs could fill a page.
func (c *byteCounter) add(job *api.Job, record *queue.Record) error {
	const littleText, usualBytes = 256, 1024
	text := len(job.Name) + len(job.Stdout) + len(job.Stderr) + int(record.Result.ReportBytes)
	for key, value := range job.Labels {
		text += len(key) + len(value) + len(`"":"",`)
	}
	if text > littleText || job.Error != nil {
		return json.MarshalWrite(c, job, jsonOptions)
	}
	*c += byteCounter(usualBytes + text)
	return nil
}

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}
