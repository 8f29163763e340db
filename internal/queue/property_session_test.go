//go:build linux

package queue_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// Whatever is done to sessions, the ledger stays consistent, a session's jobs
// start in the order of their acceptance, and none waits for ever.
func TestSessionsKeepTheirInvariants(t *testing.T) {
	r := newRig(t)
	rapid.Check(t, func(t *rapid.T) {
		r.t = t
		r.must(r.redis.FlushAll(ctx).Err())
		r.pass(0)
		r.host("w", 2)
		m := &sessionMachine{rig: r, started: map[string]string{}}
		m.acquire(t)
		calls := []func(*rapid.T){m.submit, m.start, m.change, m.finish, m.submit, m.start, m.acquire, m.wait, m.restart}
		for range 20 {
			r.wire.twice = rapid.Bool().Draw(t, "twice")
			evenly(t, calls)(t)
			r.audit()
		}
		m.restart(t)
		for ; len(r.tickets()) > 0; m.finish(t) {
			m.start(t)
		}
		r.same("jobs that wait", r.redis.Exists(ctx, "sandq:count:queued").Val(), 0)
	})
	r.t = t
}

type sessionMachine struct {
	*rig
	sessions []queue.Ref
	holds    []queue.Hold
	jobs     int
	// started has the job that last had its first start, by session.
	started map[string]string
}

func (m *sessionMachine) unless(err, allowed error) {
	if !errors.Is(err, allowed) {
		m.must(err)
	}
}

func (m *sessionMachine) acquire(t *rapid.T) {
	session, err := m.Sessions.Acquire(ctx, wanted(pick(t, "key", "a:1", "a:2", "a:3"), lifetime(9, 2, pick(t, "on idle", api.OnIdlePause, api.OnIdleKill))))
	if m.unless(err, queue.ErrSessionsFull); err == nil {
		m.sessions = append(m.sessions, session.Ref)
		m.must(errorOf(m.Sessions.MarkReady(ctx, session.Ref, "/")))
	}
}

func (m *sessionMachine) change(t *rapid.T) {
	ref := pick(t, "session", m.sessions...)
	m.unless(evenly(t, []func() error{
		func() error { return errorOf(m.Sessions.Release(ctx, ref)) },
		func() error { return errorOf(m.Sessions.Pause(ctx, ref)) },
		func() error { return errorOf(m.Sessions.Wake(ctx, ref)) },
		func() error {
			return errorOf(m.Sessions.SetLifetime(ctx, ref, lifetime(0, pick(t, "idle", 0, 1.0), "")))
		},
		func() error { return errorOf(m.Sessions.End(ctx, ref, api.ReasonSandboxLost, nil)) },
	})(), queue.ErrSessionBusy)
}

func (m *sessionMachine) submit(t *rapid.T) {
	m.jobs++
	job := newJob(fmt.Sprintf("a:%03d", m.jobs), in(pick(t, "session", m.sessions...)), within(pick(t, "within", 0, 0, time.Second)))
	job.Background, job.Idempotent = rapid.Bool().Draw(t, "background"), rapid.Bool().Draw(t, "idempotent")
	m.unless(errorOf(m.Jobs.Submit(ctx, job)), queue.ErrSessionOver)
}

func (m *sessionMachine) start(t *rapid.T) {
	tickets := m.tickets()
	if len(tickets) == 0 {
		return
	}
	ticket := pick(t, "ticket", tickets...)
	hold := queue.Hold{Ref: ticket.Ref, Token: api.NewID()}
	record, _, err := m.Holds.Take(ctx, ticket, "w", hold.Token)
	m.must(err)
	attempt, err := m.Holds.Claim(ctx, hold, 1)
	m.must(err)
	m.holds = append(m.holds, hold)
	if session := record.Info().Session; attempt == 1 {
		if last := m.started[session]; last >= hold.Ref.ID {
			t.Fatalf("job %s starts after job %s", hold.Ref.ID, last)
		}
		m.started[session] = hold.Ref.ID
	}
}

func (m *sessionMachine) finish(*rapid.T) {
	if last := len(m.holds) - 1; last >= 0 {
		m.rig.finish(m.holds[last], api.StatusSucceeded)
		m.holds = m.holds[:last]
	}
}

func (m *sessionMachine) wait(*rapid.T) {
	m.tick(time.Second)
	m.must(m.Jobs.FireTimers(ctx))
}

func (m *sessionMachine) restart(t *rapid.T) {
	m.must(m.Workers.Deregister(ctx, "w"))
	m.host("w", 2)
	m.wait(t)
	m.wait(t) // the longest back-off
}
