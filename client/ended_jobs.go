package client

import (
	"context"
	"net/http"
	"time"

	"github.com/sandq/sandq/api"
)

// EndedOptions selects a page of the jobs that have ended.
type EndedOptions struct {
	// Cursor is the Next of the last page that the caller has dealt with. Empty means the oldest job that is kept.
	Cursor string
	// Session is the id of the session whose jobs are wanted. Empty means all jobs outside batches.
	Session string
	// Limit is the most jobs that the page may hold.
	Limit int
	// Wait is how long to wait if no job has ended after the cursor.
	Wait time.Duration
	// NoOutput leaves out stdout and stderr.
	NoOutput bool
}

// Results returns the final jobs outside batches that ended after the cursor, in the order of their end.
// A program that stores the page's Next can catch up from there after a restart.
func (c *Client) Results(ctx context.Context, options EndedOptions) (*api.Results, error) {
	query := withFilter(pageQuery(options.Limit, options.Cursor), "session", options.Session)
	if options.NoOutput {
		query.Set("output", "false")
	}
	return fetch[api.Results](ctx, c, request{method: http.MethodGet, path: "/v1/results", query: query, wait: options.Wait})
}
