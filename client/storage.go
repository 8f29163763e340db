package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"github.com/sandq/sandq/api"
)

// purgeSlack is the dispatcher's time to go through all that a tenant stores.
const purgeSlack = 10 * time.Minute

// DeleteJob deletes the output, case results and output files of a final job. The job keeps its id, status and verdict.
func (c *Client) DeleteJob(ctx context.Context, id string) (*api.JobInfo, error) {
	path, err := pathOf("job", "/v1/jobs/", id)
	if err != nil {
		return nil, err
	}
	return fetch[api.JobInfo](ctx, c, request{method: http.MethodDelete, path: path})
}

// DeleteBatch deletes a batch whose jobs are all final, with those jobs. It returns the batch as it was.
// Its id cannot be used again for 30 days.
func (c *Client) DeleteBatch(ctx context.Context, id string) (*api.Batch, error) {
	return c.onBatch(ctx, id, request{method: http.MethodDelete})
}

// DeleteBlob deletes a blob that no job needs.
func (c *Client) DeleteBlob(ctx context.Context, digest string) (*api.Blob, error) {
	if err := api.ValidateDigest("digest", digest); err != nil {
		return nil, err
	}
	return fetch[api.Blob](ctx, c, request{method: http.MethodDelete, path: "/v1/blobs/" + digest})
}

// PurgeOptions says what Purge deletes.
type PurgeOptions struct {
	// OlderThan is how long ago a thing must have ended, or been used. With 0, all goes that no unfinished work needs.
	OlderThan time.Duration
	// Tenant is the token's own unless an admin sets it.
	Tenant string
}

// Purge deletes batches, the output of jobs, snapshots and blobs by their age.
func (c *Client) Purge(ctx context.Context, options PurgeOptions) (*api.Purged, error) {
	body, err := json.Marshal(api.PurgeRequest{OlderThanS: new(options.OlderThan.Seconds()), Tenant: options.Tenant})
	if err != nil {
		return nil, notJSON("purge", err)
	}
	r := post("/v1/purge", body)
	r.slack = purgeSlack
	return fetch[api.Purged](ctx, c, r)
}

// UsageOptions selects usage. Its zero value is the last 30 days of the token's tenant.
type UsageOptions struct {
	// From and To are the first and the last day, as YYYY-MM-DD in UTC.
	From, To string
	// Tenant lets an admin name another, or api.AllTenants.
	Tenant string
}

// Usage returns totals by tenant and day, and what is stored now.
func (c *Client) Usage(ctx context.Context, options UsageOptions) (*api.Usage, error) {
	query := url.Values{}
	for name, value := range map[string]string{"from": options.From, "to": options.To, "tenant": options.Tenant} {
		if value != "" {
			query.Set(name, value)
		}
	}
	return fetch[api.Usage](ctx, c, request{method: http.MethodGet, path: "/v1/usage", query: query})
}
