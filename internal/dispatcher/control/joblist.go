package control

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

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
	stalls := stallCache{}
	jobs, next, err := fillPage(page, func(cursor int64, limit int) (selected []api.JobInfo, _ int64, _ error) {
		records, next, err := read(cursor, limit)
		for _, record := range records {
			if filter.selects(record) {
				selected = append(selected, presenter.info(ctx, record, stalls))
			}
		}
		return selected, next, err
	})
	return &api.JobList{Jobs: jobs, Next: next}, err
}
