package client

import (
	"context"
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
)

// gatherPause lets results gather between short pages, which would otherwise cost
// a request for each job.
const gatherPause = 20 * time.Millisecond

// ResultOptions selects a batch's results. The zero value gives each job as it
// finishes, from the first, with its output.
type ResultOptions struct {
	// ByLine gives each row's latest job in the order of the lines, so a slow row
	// holds up those after it. Without it, a retried row comes again with RetryOf set.
	ByLine bool
	// NoOutput leaves stdout and stderr out.
	NoOutput bool
	// NoWait ends with the results that there are, and not with the batch.
	NoWait bool
	// Limit is the most jobs that a page may hold.
	Limit int
	// Cursor is the Next of a page that was read with the same ByLine.
	Cursor string
	// Filter leaves out the jobs that do not meet it.
	Filter api.ResultFilter
}

// BatchResults yields a batch's final jobs until the batch is finished. After a
// break it resumes where it was. An error is the last thing that it yields.
func (c *Client) BatchResults(ctx context.Context, id string, options ResultOptions) iter.Seq2[*api.Job, error] {
	return func(yield func(*api.Job, error) bool) {
		for page, err := range c.BatchPages(ctx, id, options) {
			if err != nil {
				yield(nil, err)
				return
			}
			for i := range page.Jobs {
				if !yield(&page.Jobs[i], nil) {
					return
				}
			}
		}
	}
}

// BatchPages is [Client.BatchResults] a page at a time, with the batch's counts
// and a cursor to resume from. A page may be empty. The first comes at once.
func (c *Client) BatchPages(ctx context.Context, id string, options ResultOptions) iter.Seq2[*api.BatchResults, error] {
	return func(yield func(*api.BatchResults, error) bool) {
		options, wait := options, time.Duration(0)
		for {
			began := time.Now()
			page, err := c.resultsPage(ctx, id, options, wait)
			if !yield(page, err) || err != nil || page.Done || options.NoWait && len(page.Jobs) == 0 {
				return
			}
			pause := gatherPause
			if len(page.Jobs) == 0 && wait > 0 {
				pause = leastPoll
			}
			options.Cursor = page.Next
			if !options.NoWait {
				wait = longPoll
			}
			if err := sleep(ctx, pause-time.Since(began)); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

func (c *Client) resultsPage(ctx context.Context, id string, options ResultOptions, wait time.Duration) (*api.BatchResults, error) {
	path, err := pathOf("batch", "/v1/batches/", id)
	if err != nil {
		return nil, err
	}
	query := pageQuery(options.Limit, options.Cursor)
	if options.ByLine {
		query.Set("order", "line")
	}
	if options.NoOutput {
		query.Set("output", "false")
	}
	for name, value := range map[string]string{
		"status": commaList(options.Filter.Statuses), "verdict": commaList(options.Filter.Verdicts), "label": options.Filter.Label,
	} {
		if value != "" {
			query.Set(name, value)
		}
	}
	page, err := fetch[api.BatchResults](ctx, c, request{method: http.MethodGet, path: path + "/results", query: query, wait: wait})
	if err == nil && page.Batch.State == "" {
		return nil, c.foreign("sent a reply that is not a page of results")
	}
	return page, err
}

func commaList[T ~string](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = string(item)
	}
	return strings.Join(texts, ",")
}
