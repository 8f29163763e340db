package client

import (
	"cmp"
	"context"
	"net/http"

	"github.com/sandq/sandq/api"
)

// SnapshotSession stores a copy of a session's files, from which sessions and
// one-shot jobs can start. A retry may leave a spare copy, which expires.
func (c *Client) SnapshotSession(ctx context.Context, id string) (*api.Snapshot, error) {
	path, err := sessionPath(id)
	if err != nil {
		return nil, err
	}
	return fetch[api.Snapshot](ctx, c, request{method: http.MethodPost, path: path + "/snapshot", slack: sandboxSlack})
}

// GetSnapshot describes a snapshot.
func (c *Client) GetSnapshot(ctx context.Context, id string) (*api.Snapshot, error) {
	return c.onSnapshot(ctx, http.MethodGet, id)
}

// DeleteSnapshot forgets a snapshot. What has started from it is not touched.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	_, err := c.onSnapshot(ctx, http.MethodDelete, id)
	return err
}

func (c *Client) onSnapshot(ctx context.Context, method, id string) (*api.Snapshot, error) {
	path, err := pathOf("snapshot", "/v1/snapshots/", id)
	if err != nil {
		return nil, err
	}
	return fetch[api.Snapshot](ctx, c, request{method: method, path: path})
}

// ForkSession returns new sessions that have a session's files, and none of its
// processes or Python variables. A request with no ID gets a random one, so that
// no retry makes more.
func (c *Client) ForkSession(ctx context.Context, id string, fork api.ForkRequest) ([]api.Session, error) {
	path, err := sessionPath(id)
	if err != nil {
		return nil, err
	}
	if err := checkKeys("keys", fork.Keys...); err != nil {
		return nil, err
	}
	fork.ID = cmp.Or(fork.ID, api.NewID())
	r, err := jsonRequest(http.MethodPost, path+"/fork", fork)
	if err != nil {
		return nil, err
	}
	r.slack = sandboxSlack
	forks, err := fetch[api.SessionList](ctx, c, r)
	if err != nil {
		return nil, err
	}
	return forks.Sessions, nil
}
