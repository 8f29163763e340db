package control

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// maxReadsPerPage bounds the jobs that a filter looks at, so a page may be short and still have a next.
const maxReadsPerPage = 20

// Page asks for up to Limit items of a list. Cursor is 0, or the Next of the page before.
type Page struct {
	Cursor int64
	Limit  int
}

func cursorText(next int64) string {
	if next == 0 {
		return ""
	}
	return strconv.FormatInt(next, 10)
}

// JobFilter selects jobs. An empty field selects all.
type JobFilter struct {
	Status api.Status
	// Text is part of the id or name, in any case.
	Text string
	// Label is KEY=VALUE, or KEY for any value.
	Label string
	Batch string
}

// selects needs Text in lower case.
func (f JobFilter) selects(job *queue.Record) bool {
	hasText := func(text string) bool { return strings.Contains(strings.ToLower(text), f.Text) }
	return (f.Status == "" || job.Status() == f.Status) &&
		(hasText(job.Ref.ID) || hasText(job.Head.Name)) &&
		(f.Label == "" || api.HasLabel(job.Head.Labels, f.Label)) &&
		(f.Batch == "" || job.Info().Batch == f.Batch)
}

// recordPager reads a page of jobs from the ledger. next is 0 after the last.
type recordPager func(cursor int64, limit int) (records []*queue.Record, next int64, err error)

func listJobs(ctx context.Context, presenter *presenter, filter JobFilter, page Page, read recordPager) (*api.JobList, error) {
	if filter.Status != "" && !slices.Contains(api.Statuses(), filter.Status) {
		return nil, api.Invalid("status", "is %s", api.Quote(string(filter.Status))).Suggest("Use one of %s.", fmt.Sprint(api.Statuses()))
	}
	filter.Text = strings.ToLower(filter.Text)
	jobs, stalls, cursor := []api.JobInfo{}, stallCache{}, page.Cursor
	for range maxReadsPerPage {
		records, next, err := read(cursor, page.Limit-len(jobs))
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			if filter.selects(record) {
				jobs = append(jobs, presenter.info(ctx, record, stalls))
			}
		}
		cursor = next
		if cursor == 0 || len(jobs) >= page.Limit {
			break
		}
	}
	return &api.JobList{Jobs: jobs, Next: cursorText(cursor)}, nil
}
