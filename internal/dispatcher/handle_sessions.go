package dispatcher

import (
	"context"
	"slices"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

func (c *call) sessionRef() (queue.Ref, error) {
	ref := queue.Ref{Tenant: c.caller.Tenant, ID: c.r.PathValue("id")}
	if !api.ValidID(ref.ID) {
		return ref, explainSession(ref, queue.ErrNotFound)
	}
	return ref, nil
}

// decodeOptional is decode for a body whose fields are all optional, and which may be absent.
func (c *call) decodeOptional(v any) error {
	if c.r.ContentLength == 0 {
		return nil
	}
	return c.decode(v)
}

func (c *call) onSession(act func(context.Context, queue.Ref) (*queue.SessionRecord, error)) error {
	ref, err := c.sessionRef()
	if err != nil {
		return err
	}
	session, err := act(c.ctx, ref)
	if err != nil {
		return explainSession(ref, err)
	}
	return c.reply(session.Info(), nil)
}

// onWorker is onSession for a change that the worker must follow.
func (c *call) onWorker(change func(context.Context, queue.Ref) (*queue.SessionRecord, error)) error {
	return c.onSession(func(ctx context.Context, ref queue.Ref) (*queue.SessionRecord, error) {
		return c.changeSession(ctx, ref, change)
	})
}

func (c *call) acquireSession() error {
	var request api.SessionRequest
	if err := c.decodeOptional(&request); err != nil {
		return err
	}
	return c.reply(c.AcquireSession(c.ctx, c.caller.Tenant, &request))
}

func (c *call) getSession() error { return c.onSession(c.ledger.Session) }

func (c *call) releaseSession() error {
	defer c.wakeHerald()
	return c.onSession(func(ctx context.Context, ref queue.Ref) (*queue.SessionRecord, error) {
		session, err := c.ledger.ReleaseSession(ctx, ref)
		return live(ref, session, err)
	})
}

func (c *call) setLifetime() error {
	var lifetime api.Lifetime
	if err := c.decode(&lifetime); err != nil {
		return err
	}
	if refusal := lifetime.Validate(); refusal != nil {
		return refusal
	}
	return c.onSession(func(ctx context.Context, ref queue.Ref) (*queue.SessionRecord, error) {
		session, err := c.ledger.SetLifetime(ctx, ref, lifetime)
		return live(ref, session, err)
	})
}

func (c *call) listSessions() error {
	cursor, limit, err := c.page()
	if err != nil {
		return err
	}
	state := api.SessionState(c.query.Get("state"))
	if !slices.Contains([]api.SessionState{"", api.SessionActive, api.SessionParked, api.SessionPaused}, state) && !state.Final() {
		return api.Invalid("state", "is %s", api.Quote(string(state))).Suggest("Use active, parked, paused, ended or lost.")
	}
	sessions, next, err := c.ledger.Sessions(c.ctx, c.caller.Tenant, cursor, limit)
	page := api.SessionList{Sessions: []api.Session{}, Next: cursorText(next)}
	for _, session := range sessions {
		if state == "" || session.State() == state {
			page.Sessions = append(page.Sessions, session.Info())
		}
	}
	return c.reply(page, err)
}

func (c *call) listSessionJobs() error {
	ref, err := c.sessionRef()
	if err != nil {
		return err
	}
	if _, err := c.ledger.Session(c.ctx, ref); err != nil {
		return explainSession(ref, err)
	}
	return c.replyJobs(func(status api.Status, cursor int64, limit int) ([]*queue.Record, int64, error) {
		return c.ledger.SessionJobs(c.ctx, ref, status != "" && !status.Final(), cursor, limit)
	})
}

func (c *call) postSnapshot() error {
	ref, err := c.sessionRef()
	if err != nil {
		return err
	}
	return c.reply(c.takeSnapshot(c.ctx, ref))
}

func (c *call) postFork() error {
	ref, err := c.sessionRef()
	if err != nil {
		return err
	}
	var request api.ForkRequest
	if err := c.decodeOptional(&request); err != nil {
		return err
	}
	return c.reply(c.fork(c.ctx, ref, &request))
}

func (c *call) onSnapshot(act func(context.Context, queue.Ref) (*queue.Snapshot, error)) error {
	id := c.r.PathValue("id")
	if !api.ValidID(id) {
		return explainSnapshot(id, queue.ErrNotFound)
	}
	snapshot, err := act(c.ctx, queue.Ref{Tenant: c.caller.Tenant, ID: id})
	return c.reply(c.presentSnapshot(id, snapshot, err))
}
