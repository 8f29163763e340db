package dispatcher

import (
	"net/http"

	"github.com/sandq/sandq/api"
)

func sessionRoutes() []route {
	id, snapshot := []param{{inPath, "id", "string", "The session's id."}}, []param{{inPath, "id", "string", "The snapshot's id."}}
	limit := param{inQuery, "limit", "integer", "The most items in the page, up to 500. Default: 50."}
	return []route{
		{
			method: post, path: "/v1/sessions", id: "acquireSession", summary: "Get the key's live session, or else a new one, once it is ready",
			body: api.SessionRequest{}, reply: api.Session{}, handle: (*call).acquireSession,
		},
		{
			method: get, path: "/v1/sessions", id: "listSessions", summary: "List sessions, newest first",
			params: []param{limit, cursorParam, {inQuery, "state", "string", "Only sessions in this state. A page may then be short and still have a next."}},
			reply:  api.SessionList{}, handle: (*call).listSessions,
		},
		{method: get, path: "/v1/sessions/{id}", id: "getSession", summary: "Get a session", params: id, reply: api.Session{}, handle: (*call).getSession},
		{
			method: http.MethodPatch, path: "/v1/sessions/{id}", id: "setLifetime", summary: "Set a session's clocks, from now",
			params: id, body: api.Lifetime{}, reply: api.Session{}, handle: (*call).setLifetime,
		},
		{
			method: http.MethodDelete, path: "/v1/sessions/{id}", id: "deleteSession", summary: "End a session and its jobs",
			params: id, reply: api.Session{}, handle: func(c *call) error { return c.onSession(c.deleteSession) },
		},
		{
			method: post, path: "/v1/sessions/{id}/release", id: "releaseSession", summary: "Park a session, so that it may make way for another",
			params: id, reply: api.Session{}, handle: (*call).releaseSession,
		},
		{
			method: post, path: "/v1/sessions/{id}/pause", id: "pauseSession", summary: "Freeze the processes of a session that has no unfinished job",
			params: id, reply: api.Session{}, handle: func(c *call) error { return c.onWorker(c.ledger.PauseSession) },
		},
		{
			method: post, path: "/v1/sessions/{id}/resume", id: "resumeSession", summary: "End a pause, and start the idle clock anew",
			params: id, reply: api.Session{}, handle: func(c *call) error { return c.onWorker(c.ledger.ResumeSession) },
		},
		{
			method: get, path: "/v1/sessions/{id}/jobs", id: "listSessionJobs", summary: "List a session's jobs, newest first",
			params: []param{id[0], limit, cursorParam, statusParam}, reply: api.JobList{}, handle: (*call).listSessionJobs,
		},
		{
			method: post, path: "/v1/sessions/{id}/snapshot", id: "takeSnapshot", summary: "Keep a copy of a session's files",
			params: id, reply: api.Snapshot{}, handle: (*call).postSnapshot,
		},
		{
			method: post, path: "/v1/sessions/{id}/fork", id: "forkSession", summary: "Make new sessions with a session's files, and none of its processes",
			params: id, body: api.ForkRequest{}, reply: api.SessionList{}, handle: (*call).postFork,
		},
		{
			method: get, path: "/v1/snapshots/{id}", id: "getSnapshot", summary: "Get a snapshot",
			params: snapshot, reply: api.Snapshot{}, handle: func(c *call) error { return c.onSnapshot(c.ledger.Snapshot) },
		},
		{
			method: http.MethodDelete, path: "/v1/snapshots/{id}", id: "deleteSnapshot", summary: "Forget a snapshot",
			params: snapshot, reply: api.Snapshot{}, handle: func(c *call) error { return c.onSnapshot(c.ledger.DeleteSnapshot) },
		},
	}
}
