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
	Filter api.ResultFilter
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

// readSelected reads on until the filter selects a job, or there is no more to read. It advances the cursor.
func (p *resultPager) readSelected(ctx context.Context, caller *Caller, ref queue.BatchRef, cursor *resultCursor, query ResultsQuery) (*api.BatchResults, error) {
	for {
		before := cursor.at
		page, err := p.read(ctx, caller, ref, cursor, query)
		if err != nil || len(page.Jobs) > 0 || page.Done || cursor.at == before {
			return page, err
		}
	}
}

func (p *resultPager) read(ctx context.Context, caller *Caller, ref queue.BatchRef, cursor *resultCursor, query ResultsQuery) (*api.BatchResults, error) {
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
	filled := pageFiller{presenter: p.presenter, memory: caller.reply, query: query, jobs: []api.Job{}}
	for some := range slices.Chunk(page.Jobs, recordsPerRead) {
		records, err := p.ledger.Jobs.GetAll(ctx, some)
		if err != nil {
			return nil, err
		}
		if len(records) < len(some) {
			return nil, queue.ErrExpired
		}
		tookAll, err := filled.add(ctx, records)
		if err != nil {
			return nil, err
		}
		if !tookAll {
			break
		}
	}
	if !cursor.byLine {
		cursor.at += int64(filled.passed)
	} else if filled.passed > 0 {
		cursor.at = filled.lastLine
	}
	return &api.BatchResults{
		Jobs: filled.jobs, Next: cursor.String(), Batch: page.Batch.Info(p.retention),
		Done: page.Batch.State() == api.BatchFinished && !page.More && filled.passed == len(page.Jobs),
	}, nil
}

// pageFiller takes jobs up to the first that is not final, or until they fill a page or the memory for replies.
type pageFiller struct {
	presenter *presenter
	memory    *replybudget.Reservation
	query     ResultsQuery

	jobs []api.Job
	size byteCounter
	// passed counts the records that are in jobs or that the filter has left out. lastLine is that of the last one.
	passed   int
	lastLine int64
}

func (f *pageFiller) add(ctx context.Context, all []*queue.Record) (tookAll bool, _ error) {
	records, needed := f.thatFit(all)
	if len(f.jobs) == 0 {
		if err := f.memory.Reserve(ctx, needed); err != nil {
			return false, err
		}
	} else if !f.memory.TryReserve(needed) { // the jobs so far would be in memory during a wait
		return false, nil
	}
	for _, record := range records {
		if f.selects(record) {
			job, err := f.presenter.job(ctx, record, f.query.Output)
			if err == nil {
				err = f.size.add(job, record)
			}
			if err != nil {
				return false, err
			}
			f.jobs = append(f.jobs, *job)
		}
		f.passed++
		f.lastLine = record.Line()
		if f.size >= maxPageBytes {
			return false, nil
		}
	}
	return len(records) == len(all), nil
}

func (f *pageFiller) selects(record *queue.Record) bool {
	return f.query.Filter.IsZero() || f.query.Filter.Selects(new(record.Info()))
}

// thatFit returns the records up to the first that is not final, or until their
// output fills what is left of the page, and the size of that output.
func (f *pageFiller) thatFit(records []*queue.Record) (_ []*queue.Record, size int64) {
	for i, record := range records {
		if !record.Status().Final() || size >= maxPageBytes-int64(f.size) {
			return records[:i], size
		}
		if f.query.Output && f.selects(record) {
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
