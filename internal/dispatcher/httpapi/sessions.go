package httpapi

import (
	"context"
	"net/http"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
)

type sessionHandlers struct {
	sessions  *control.Sessions
	snapshots *control.Snapshots
	jobs      *control.Jobs
}

func (h sessionHandlers) routes() []router.Route {
	id := []router.Param{sessionParam}
	snapshot := []router.Param{router.InPath("id", "string", "The snapshot's id or name.")}
	limit := router.InQuery("limit", "integer", "The most items in the page, up to 500. Default: 50.")
	return []router.Route{
		{
			Method: http.MethodPost, Path: "/v1/sessions", Op: control.AcquireSession, Summary: "Get the key's live session, or else a new one, once it is ready",
			Body: api.SessionRequest{}, Reply: api.Session{}, Handle: h.acquire,
		},
		{
			Method: http.MethodGet, Path: "/v1/sessions", Op: control.ListSessions, Summary: "List sessions, newest first",
			Params: []router.Param{
				limit, cursorParam,
				router.InQuery("key", "string", "Only sessions that have, or had, this key."),
				router.InQuery("state", "string", "Only sessions in this state. With this filter or the next two, a page may be short and still have a next."),
				router.InQuery("label", "string", "Only sessions with this label, as KEY=VALUE, or KEY for any value."),
				router.InQuery("worker", "string", "Only sessions on the worker with this id."),
			},
			Reply: api.SessionList{}, Handle: h.list,
		},
		{
			Method: http.MethodGet, Path: "/v1/sessions/{id}", Op: control.GetSession, Summary: "Get a session",
			Params: id, Reply: api.Session{}, Handle: replyByPath("id", h.sessions.Get),
		},
		{
			Method: http.MethodPatch, Path: "/v1/sessions/{id}", Op: control.SetLifetime, Summary: "Set a session's clocks, from now",
			Params: id, Body: api.Lifetime{}, Reply: api.Session{}, Handle: h.setLifetime,
		},
		{
			Method: http.MethodDelete, Path: "/v1/sessions/{id}", Op: control.DeleteSession, Summary: "End a session and its jobs",
			Params: id, Reply: api.Session{}, EndsWork: true, Handle: replyByPath("id", h.sessions.Delete),
		},
		{
			Method: http.MethodPost, Path: "/v1/sessions/{id}/release", Op: control.ReleaseSession, Summary: "Park a session, so that it may make way for another",
			Params: id, Reply: api.Session{}, Handle: replyByPath("id", h.sessions.Release),
		},
		{
			Method: http.MethodPost, Path: "/v1/sessions/{id}/pause", Op: control.PauseSession, Summary: "Freeze the processes of a session that has no foreground job",
			Params: id, Reply: api.Session{}, Handle: replyByPath("id", h.sessions.Pause),
		},
		{
			Method: http.MethodPost, Path: "/v1/sessions/{id}/hibernate", Op: control.HibernateSession, Summary: "Save a session's files, and end its processes until its next use",
			Params: id, Reply: api.Session{}, Handle: replyByPath("id", h.sessions.Hibernate),
		},
		{
			Method: http.MethodPost, Path: "/v1/sessions/{id}/resume", Op: control.ResumeSession, Summary: "Wake a session or end its pause, and start the idle clock anew",
			Params: id, Reply: api.Session{}, Handle: replyByPath("id", h.sessions.Resume),
		},
		{
			Method: http.MethodGet, Path: "/v1/sessions/{id}/jobs", Op: control.ListSessionJobs, Summary: "List a session's jobs, newest first",
			Params: []router.Param{sessionParam, limit, cursorParam, statusParam}, Reply: api.JobList{}, Handle: h.listJobs,
		},
		{
			Method: http.MethodPost, Path: "/v1/sessions/{id}/snapshot", Op: control.TakeSnapshot, Summary: "Keep a copy of a session's files",
			Params: id, Body: api.SnapshotRequest{}, Reply: api.Snapshot{}, Handle: h.takeSnapshot,
		},
		{
			Method: http.MethodPost, Path: "/v1/sessions/{id}/fork", Op: control.ForkSession, Summary: "Make new sessions with a session's files, and none of its processes",
			Params: id, Body: api.ForkRequest{}, Reply: api.SessionList{}, Handle: h.fork,
		},
		{
			Method: http.MethodGet, Path: "/v1/snapshots", Op: control.ListSnapshots, Summary: "List snapshots, newest first",
			Params: []router.Param{limit, cursorParam, router.InQuery("session", "string", "Only those of the session with this id. A page may then be short and still have a next.")},
			Reply:  api.SnapshotList{}, Handle: h.listSnapshots,
		},
		{
			Method: http.MethodPatch, Path: "/v1/snapshots/{id}", Op: control.UpdateSnapshot, Summary: "Name a snapshot, or set its lifetime from now",
			Params: snapshot, Body: api.SnapshotRequest{}, Reply: api.Snapshot{}, Handle: h.updateSnapshot,
		},
		{
			Method: http.MethodGet, Path: "/v1/snapshots/{id}", Op: control.GetSnapshot, Summary: "Get a snapshot",
			Params: snapshot, Reply: api.Snapshot{}, Handle: replyByPath("id", h.snapshots.Get),
		},
		{
			Method: http.MethodDelete, Path: "/v1/snapshots/{id}", Op: control.DeleteSnapshot, Summary: "Forget a snapshot",
			Params: snapshot, Reply: api.Snapshot{}, Handle: replyByPath("id", h.snapshots.Delete),
		},
	}
}

func (h sessionHandlers) acquire(ctx context.Context, r *router.Request) error {
	var request api.SessionRequest
	if err := r.DecodeOptional(ctx, &request); err != nil {
		return err
	}
	return r.Reply(h.sessions.Acquire(ctx, r.Caller, &request))
}

func (h sessionHandlers) setLifetime(ctx context.Context, r *router.Request) error {
	var lifetime api.Lifetime
	if err := r.Decode(ctx, &lifetime); err != nil {
		return err
	}
	return r.Reply(h.sessions.SetLifetime(ctx, r.Caller, r.PathValue("id"), lifetime))
}

func (h sessionHandlers) list(ctx context.Context, r *router.Request) error {
	page, err := readPage(r)
	if err != nil {
		return err
	}
	if r.Query.Has("key") && r.Query.Get("key") == "" {
		return api.Invalid("key", "is empty").Suggest("Give a key, or leave it out to list the sessions of all keys.")
	}
	filter := api.SessionFilter{State: api.SessionState(r.Query.Get("state")), Key: r.Query.Get("key"), Worker: r.Query.Get("worker"), Label: r.Query.Get("label")}
	return r.Reply(h.sessions.List(ctx, r.Caller, filter, page))
}

func (h sessionHandlers) takeSnapshot(ctx context.Context, r *router.Request) error {
	var request api.SnapshotRequest
	if err := r.DecodeOptional(ctx, &request); err != nil {
		return err
	}
	return r.Reply(h.snapshots.Take(ctx, r.Caller, r.PathValue("id"), request))
}

func (h sessionHandlers) updateSnapshot(ctx context.Context, r *router.Request) error {
	var request api.SnapshotRequest
	if err := r.Decode(ctx, &request); err != nil {
		return err
	}
	return r.Reply(h.snapshots.Update(ctx, r.Caller, r.PathValue("id"), request))
}

func (h sessionHandlers) listSnapshots(ctx context.Context, r *router.Request) error {
	page, err := readPage(r)
	if err != nil {
		return err
	}
	return r.Reply(h.snapshots.List(ctx, r.Caller, r.Query.Get("session"), page))
}

func (h sessionHandlers) listJobs(ctx context.Context, r *router.Request) error {
	page, err := readPage(r)
	if err != nil {
		return err
	}
	return r.Reply(h.jobs.ListInSession(ctx, r.Caller, r.PathValue("id"), readJobFilter(r), page))
}

func (h sessionHandlers) fork(ctx context.Context, r *router.Request) error {
	var request api.ForkRequest
	if err := r.DecodeOptional(ctx, &request); err != nil {
		return err
	}
	return r.Reply(h.snapshots.Fork(ctx, r.Caller, r.PathValue("id"), &request))
}
