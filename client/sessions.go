package client

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"
	"unicode/utf8"

	"github.com/sandq/sandq/api"
)

// sandboxSlack is a worker's time to pull an image, or to copy a session's files.
const sandboxSlack = 10 * time.Minute

// AcquireSession returns the live session that has the request's key, or else a
// new one, once it is ready. Run jobs in it by setting their Session. A request
// with no ID gets a random one, so that no retry makes a second session.
func (c *Client) AcquireSession(ctx context.Context, session api.SessionRequest) (*api.Session, error) {
	session.ID = cmp.Or(session.ID, api.NewID())
	if err := cmp.Or(checkText(api.JobRequest{Labels: session.Labels, Env: session.Env, User: session.User}), checkKeys("key", session.Key)); err != nil {
		return nil, err
	}
	r, err := jsonRequest(http.MethodPost, "/v1/sessions", session)
	if err != nil {
		return nil, err
	}
	r.slack = sandboxSlack
	return c.fetchSession(ctx, r)
}

// GetSession returns a session as it stands. It wakes none.
func (c *Client) GetSession(ctx context.Context, id string) (*api.Session, error) {
	return c.onSession(ctx, id, request{method: http.MethodGet})
}

// SetLifetime changes the clocks that lifetime sets. The TTL counts from now.
func (c *Client) SetLifetime(ctx context.Context, id string, lifetime api.Lifetime) (*api.Session, error) {
	r, err := jsonRequest(http.MethodPatch, "", lifetime)
	if err != nil {
		return nil, err
	}
	return c.onSession(ctx, id, r)
}

// ReleaseSession parks a session for the next acquire of its key. A parked
// session may be hibernated to make room for another.
func (c *Client) ReleaseSession(ctx context.Context, id string) (*api.Session, error) {
	return c.onSession(ctx, id, request{method: http.MethodPost, path: "/release"})
}

// PauseSession freezes a session's processes, until it is resumed or used.
func (c *Client) PauseSession(ctx context.Context, id string) (*api.Session, error) {
	return c.onSession(ctx, id, request{method: http.MethodPost, path: "/pause"})
}

// HibernateSession saves a session's files in the fleet's store, and ends its processes.
// The session's next use wakes it, on any worker.
func (c *Client) HibernateSession(ctx context.Context, id string) (*api.Session, error) {
	return c.onSession(ctx, id, request{method: http.MethodPost, path: "/hibernate", slack: sandboxSlack})
}

// ResumeSession lets a paused session's processes run again, or wakes a hibernated one.
func (c *Client) ResumeSession(ctx context.Context, id string) (*api.Session, error) {
	return c.onSession(ctx, id, request{method: http.MethodPost, path: "/resume", slack: sandboxSlack})
}

// DeleteSession ends a session, with its jobs and files.
func (c *Client) DeleteSession(ctx context.Context, id string) (*api.Session, error) {
	return c.onSession(ctx, id, request{method: http.MethodDelete})
}

// SessionListOptions selects a page of sessions. The zero value is the first page of all.
type SessionListOptions struct {
	State api.SessionState
	// Key selects the sessions that have, or had, this key.
	Key string
	// Label is KEY=VALUE, or KEY for any value.
	Label string
	// Worker is the id of a worker.
	Worker string
	// Limit is the most sessions that the page may hold.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// ListSessions returns one page of the tenant's sessions, newest first. Only an
// empty Next ends the list.
func (c *Client) ListSessions(ctx context.Context, options SessionListOptions) (*api.SessionList, error) {
	query := pageQuery(options.Limit, options.Cursor)
	for name, value := range map[string]string{"state": string(options.State), "key": options.Key, "label": options.Label, "worker": options.Worker} {
		withFilter(query, name, value)
	}
	return fetch[api.SessionList](ctx, c, request{method: http.MethodGet, path: "/v1/sessions", query: query})
}

// SessionJobs is [Client.List] for the jobs of one session.
func (c *Client) SessionJobs(ctx context.Context, id string, options ListOptions) (*api.JobList, error) {
	path, err := sessionPath(id)
	if err != nil {
		return nil, err
	}
	query := withFilter(pageQuery(options.Limit, options.Cursor), "status", string(options.Status))
	return fetch[api.JobList](ctx, c, request{method: http.MethodGet, path: path + "/jobs", query: query})
}

func withFilter(query url.Values, name, value string) url.Values {
	if value != "" {
		query.Set(name, value)
	}
	return query
}

func sessionPath(id string) (string, error) {
	if !api.ValidID(id) {
		return "", api.Invalid("id", "is %s, but must be %s", api.Quote(id), api.IDRule).Suggest("Use the session's id, not its key.")
	}
	return "/v1/sessions/" + id, nil
}

// checkKeys refuses what JSON would change, as two keys could then become one.
func checkKeys(field string, keys ...string) *api.Error {
	for _, key := range keys {
		if !utf8.ValidString(key) {
			return api.Invalid(field, "holds %s, which is not UTF-8", api.Quote(key)).Suggest("Convert it to UTF-8, or write its bytes in hex.")
		}
	}
	return nil
}

func jsonRequest(method, path string, v any) (request, error) {
	body, err := json.Marshal(v)
	if err != nil {
		return request{}, notJSON("request", err)
	}
	r := post(path, body)
	r.method = method
	return r, nil
}

// onSession sends a request whose path is relative to a session's.
func (c *Client) onSession(ctx context.Context, id string, r request) (*api.Session, error) {
	path, err := sessionPath(id)
	if err != nil {
		return nil, err
	}
	r.path = path + r.path
	return c.fetchSession(ctx, r)
}

func (c *Client) fetchSession(ctx context.Context, r request) (*api.Session, error) {
	session, err := fetch[api.Session](ctx, c, r)
	if err == nil && session.State == "" {
		return nil, c.foreign("sent a reply that is not a session")
	}
	return session, err
}
