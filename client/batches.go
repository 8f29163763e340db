package client

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"github.com/sandq/sandq/api"
)

// sweepSlack is the dispatcher's time to go through every row of a batch.
const sweepSlack = time.Minute

// CreateBatch returns an open batch, or the one that the same request made before.
// A batch with no ID gets a random one.
func (c *Client) CreateBatch(ctx context.Context, batch api.BatchRequest) (*api.Batch, error) {
	batch.ID = cmp.Or(batch.ID, api.NewID())
	if err := checkText(api.JobRequest{Name: batch.Name, Labels: batch.Labels, Env: batch.Defaults.Env}); err != nil {
		return nil, err
	}
	body, err := json.Marshal(batch)
	if err != nil {
		return nil, notJSON("batch", err)
	}
	return c.fetchBatch(ctx, post("/v1/batches", body))
}

// CloseBatch says that no more rows will come. Only a closed batch can finish.
func (c *Client) CloseBatch(ctx context.Context, id string) (*api.Batch, error) {
	return c.onBatch(ctx, id, request{method: http.MethodPost, path: "/close"})
}

// GetBatch returns a batch as it stands.
func (c *Client) GetBatch(ctx context.Context, id string) (*api.Batch, error) {
	return c.onBatch(ctx, id, request{method: http.MethodGet})
}

// ChangedTemplates returns the templates that differ now, in a setting or in their image, from what
// the batch's rows were given. The same rows might then get other results.
func (c *Client) ChangedTemplates(ctx context.Context, id string) ([]string, error) {
	batch, err := c.onBatch(ctx, id, request{method: http.MethodGet, query: url.Values{"check_templates": {"true"}}})
	if err != nil {
		return nil, err
	}
	return batch.ChangedTemplates, nil
}

// WaitBatch returns a batch once it is finished, however long that takes.
func (c *Client) WaitBatch(ctx context.Context, id string) (*api.Batch, error) {
	for {
		began := time.Now()
		batch, err := c.onBatch(ctx, id, request{method: http.MethodGet, wait: longPoll})
		if err != nil || batch.State == api.BatchFinished {
			return batch, err
		}
		if err := sleep(ctx, leastPoll-time.Since(began)); err != nil {
			return nil, err
		}
	}
}

// CancelBatch closes a batch and cancels its jobs that are not final. The batch
// finishes once the processes of its running jobs are gone.
func (c *Client) CancelBatch(ctx context.Context, id string) (*api.Batch, error) {
	return c.onBatch(ctx, id, request{method: http.MethodPost, path: "/cancel", slack: sweepSlack})
}

// RetryBatch gives a new job to each row whose job ended lost, error or expired, or
// whose output could not be stored.
// A lost row may have run already. Round is the batch's Round plus one, so that a
// call that is repeated retries no row a second time.
func (c *Client) RetryBatch(ctx context.Context, id string, round int) (*api.Batch, error) {
	body, err := json.Marshal(api.BatchRetry{Round: round})
	if err != nil {
		return nil, err
	}
	r := post("/retry", body)
	r.slack = sweepSlack
	return c.onBatch(ctx, id, r)
}

// BatchListOptions selects a page of batches. The zero value is the first page.
type BatchListOptions struct {
	// Limit is the most batches that the page may hold.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// ListBatches returns one page of the tenant's batches, newest first. Only an
// empty Next ends the list.
func (c *Client) ListBatches(ctx context.Context, options BatchListOptions) (*api.BatchList, error) {
	return fetch[api.BatchList](ctx, c, request{method: http.MethodGet, path: "/v1/batches", query: pageQuery(options.Limit, options.Cursor)})
}

// onBatch sends a request whose path is relative to a batch's.
func (c *Client) onBatch(ctx context.Context, id string, r request) (*api.Batch, error) {
	path, err := pathOf("batch", "/v1/batches/", id)
	if err != nil {
		return nil, err
	}
	r.path = path + r.path
	return c.fetchBatch(ctx, r)
}

func (c *Client) fetchBatch(ctx context.Context, r request) (*api.Batch, error) {
	batch, err := fetch[api.Batch](ctx, c, r)
	if err == nil && batch.State == "" {
		return nil, c.foreign("sent a reply that is not a batch")
	}
	return batch, err
}
