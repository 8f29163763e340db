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
	return c.SnapshotSessionAs(ctx, id, api.SnapshotRequest{})
}

// SnapshotSessionAs is [Client.SnapshotSession] for a snapshot that has a name or a lifetime of its own.
func (c *Client) SnapshotSessionAs(ctx context.Context, id string, settings api.SnapshotRequest) (*api.Snapshot, error) {
	path, err := sessionPath(id)
	if err != nil {
		return nil, err
	}
	r, err := jsonRequest(http.MethodPost, path+"/snapshot", settings)
	if err != nil {
		return nil, err
	}
	r.slack = sandboxSlack
	return fetch[api.Snapshot](ctx, c, r)
}

// SnapshotListOptions selects a page of snapshots. The zero value is the first page of all.
type SnapshotListOptions struct {
	// Session is the id of the session whose snapshots are wanted.
	Session string
	// Limit is the most snapshots that the page may hold.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// ListSnapshots returns one page of the tenant's snapshots, newest first. Only an empty Next ends the list.
func (c *Client) ListSnapshots(ctx context.Context, options SnapshotListOptions) (*api.SnapshotList, error) {
	query := withFilter(pageQuery(options.Limit, options.Cursor), "session", options.Session)
	return fetch[api.SnapshotList](ctx, c, request{method: http.MethodGet, path: "/v1/snapshots", query: query})
}

// UpdateSnapshot names a snapshot, or sets its lifetime from now.
func (c *Client) UpdateSnapshot(ctx context.Context, id string, settings api.SnapshotRequest) (*api.Snapshot, error) {
	path, err := pathOf("snapshot", "/v1/snapshots/", id)
	if err != nil {
		return nil, err
	}
	r, err := jsonRequest(http.MethodPatch, path, settings)
	if err != nil {
		return nil, err
	}
	return fetch[api.Snapshot](ctx, c, r)
}

// GetSnapshot describes a snapshot. Its name serves wherever its id does.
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
