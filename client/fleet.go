package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/sandq/sandq/api"
)

// Status describes the load of the whole fleet. Like the calls on workers, it needs the admin scope.
func (c *Client) Status(ctx context.Context) (*api.FleetStatus, error) {
	return fetch[api.FleetStatus](ctx, c, request{method: http.MethodGet, path: "/v1/status"})
}

// Waiting says why a job has not started.
func (c *Client) Waiting(ctx context.Context, id string) (*api.Waiting, error) {
	path, err := pathOf("job", "/v1/jobs/", id)
	if err != nil {
		return nil, err
	}
	return fetch[api.Waiting](ctx, c, request{method: http.MethodGet, path: path + "/waiting"})
}

// Worker returns a live worker.
func (c *Client) Worker(ctx context.Context, id string) (*api.Worker, error) {
	return c.onWorker(ctx, id, request{method: http.MethodGet})
}

// DrainOptions says how to drain a worker.
type DrainOptions struct {
	// EndSessions cancels the running jobs of its sessions, and hibernates those at once.
	// Otherwise each hibernates when it is quiet. Either way their files are kept.
	EndSessions bool
}

// DrainWorker has a worker finish its jobs, hibernate its sessions and take no more, and returns at once.
// The drain lasts until ResumeWorker, even if the worker restarts.
func (c *Client) DrainWorker(ctx context.Context, id string, options DrainOptions) (*api.Worker, error) {
	r := request{method: http.MethodPost, path: "/drain"}
	if options.EndSessions {
		r.query = url.Values{"end_sessions": {"true"}}
	}
	return c.onWorker(ctx, id, r)
}

// AwaitDrained returns a worker once it has no job or session left, however long
// that takes. It is an error if the worker is resumed first, or goes away.
func (c *Client) AwaitDrained(ctx context.Context, id string) (*api.Worker, error) {
	for {
		worker, err := c.Worker(ctx, id)
		if err != nil || worker.State == api.WorkerDrained {
			return worker, err
		}
		if !worker.Draining {
			return nil, localError(api.CodeInvalidRequest, "worker %s is not draining", api.Quote(id)).
				Suggest("Drain it first. If you did, someone has resumed it.")
		}
		if err := sleep(ctx, leastPoll); err != nil {
			return nil, err
		}
	}
}

// ResumeWorker ends a drain. A worker whose process is stopping goes on draining.
func (c *Client) ResumeWorker(ctx context.Context, id string) (*api.Worker, error) {
	return c.onWorker(ctx, id, request{method: http.MethodPost, path: "/resume"})
}

// onWorker sends a request whose path is relative to a worker's.
func (c *Client) onWorker(ctx context.Context, id string, r request) (*api.Worker, error) {
	if !api.ValidID(id) {
		return nil, api.Invalid("id", "is %s, but must be %s", api.Quote(id), api.IDRule).Suggest("Use an id from the list of workers.")
	}
	r.path = "/v1/workers/" + id + r.path
	return fetch[api.Worker](ctx, c, r)
}
