package control

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/joboutput"
	"github.com/sandq/sandq/internal/dispatcher/replybudget"
	"github.com/sandq/sandq/internal/queue"
)

const (
	// A page ends with the job that takes it past maxPageBytes, so it is seldom a large reply.
	maxPageBytes = replybudget.LargeBytes / 2
	// recordsPerRead bounds the records that are read in vain when it does.
	recordsPerRead = 100
)

// ResultsQuery asks for a page of a batch's results.
type ResultsQuery struct {
	View
	// Order is "finish", which is the default, or "line".
	Order string
	// Cursor is empty, or the Next of the page before.
	Cursor string
	Limit  int
}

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

// resultPager reads pages of a batch's final jobs.
type resultPager struct {
	ledger    *queue.Ledger
	presenter *presenter
	retention time.Duration
}

func (p *resultPager) read(ctx context.Context, caller *Caller, ref queue.BatchRef, cursor resultCursor, query ResultsQuery) (*api.BatchResults, error) {
	read := p.ledger.Rows.ByFinish
	if cursor.byLine {
		read = p.ledger.Rows.ByLine
	}
	page, err := read(ctx, ref, cursor.at, query.Limit)
	if errors.Is(err, queue.ErrPastEnd) {
		return nil, badCursor(cursor.String())
	}
	if err != nil {
		return nil, err
	}
	jobs, err := p.presentFinal(ctx, caller.reply, page.Jobs, query.Output)
	if err != nil {
		return nil, err
	}
	if !cursor.byLine {
		cursor.at += int64(len(jobs))
	} else if len(jobs) > 0 {
		cursor.at = jobs[len(jobs)-1].Line
	}
	return &api.BatchResults{
		Jobs: jobs, Next: cursor.String(), Batch: page.Batch.Info(p.retention),
		Done: page.Batch.State() == api.BatchFinished && !page.More && len(jobs) == len(page.Jobs),
	}, nil
}

// presentFinal returns the jobs up to the first that is not final, or until they fill a page or the memory for replies.
func (p *resultPager) presentFinal(ctx context.Context, memory *replybudget.Reservation, refs []queue.Ref, withOutput bool) ([]api.Job, error) {
	jobs := []api.Job{}
	var size byteCounter
	for some := range slices.Chunk(refs, recordsPerRead) {
		records, err := p.ledger.Jobs.GetAll(ctx, some)
		if err != nil {
			return nil, err
		}
		if len(records) < len(some) {
			return nil, queue.ErrExpired
		}
		records, needed := nextOfPage(records, withOutput, maxPageBytes-int64(size))
		if len(jobs) == 0 {
			if err := memory.Reserve(ctx, needed); err != nil {
				return nil, err
			}
		} else if !memory.TryReserve(needed) { // the jobs so far would be in memory during a wait
			return jobs, nil
		}
		for _, record := range records {
			job, err := p.presenter.job(ctx, record, withOutput)
			if err == nil {
				err = size.add(job, record)
			}
			if err != nil {
				return nil, err
			}
			jobs = append(jobs, *job)
			if size >= maxPageBytes {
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
			size += joboutput.StoredBytes(record)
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
		return json.MarshalWrite(c, job, JSONOptions)
	}
	*c += byteCounter(usualBytes + text)
	return nil
}

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}
