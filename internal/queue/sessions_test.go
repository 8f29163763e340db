//go:build linux

package queue_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// host registers a worker that takes sessions, as an incarnation of the same name.
func (r *rig) host(name string, most int) {
	r.must(r.Workers.Register(ctx, queue.Registration{Incarnation: name, ID: name, Group: group, Slots: 1, MaxSessions: most}))
}

// wanted takes a name such as "tenant:key".
func wanted(name string, lifetime api.Lifetime) *queue.NewSession {
	ref := queue.ParseRef(name)
	return &queue.NewSession{Ref: queue.Ref{Tenant: ref.Tenant, ID: api.NewID()}, Key: ref.ID, Template: "default", Group: group, Lifetime: lifetime,
		Spec: queue.SessionSpec{Revision: "r"}}
}

// session acquires a session and ends its start.
func (r *rig) session(name string, lifetime api.Lifetime) queue.Ref {
	r.t.Helper()
	session, err := r.Sessions.Acquire(ctx, wanted(name, lifetime))
	r.must(err)
	r.ready(session.Ref)
	return session.Ref
}

// record returns a session. Unlike Get, it fires no timer.
func (r *rig) record(ref queue.Ref) *queue.SessionRecord {
	r.t.Helper()
	sessions, _, err := r.Sessions.List(ctx, ref.Tenant, 0, 500)
	r.must(err)
	return sessions[slices.IndexFunc(sessions, func(s *queue.SessionRecord) bool { return s.Ref == ref })]
}

func (r *rig) expectSession(ref queue.Ref, state api.SessionState, reason api.SessionReason) api.Session {
	r.t.Helper()
	info := r.record(ref).Info()
	r.same("the session", []any{info.State, info.Reason}, []any{state, reason})
	return info
}

func in(session queue.Ref) option { return func(job *queue.NewJob) { job.Session = session.ID } }

func background(job *queue.NewJob) { job.Background = true }

func parallel(job *queue.NewJob) { job.Parallel = true }

// expectTickets checks which jobs have tickets.
func (r *rig) expectTickets(want ...queue.Ref) {
	r.t.Helper()
	var got []queue.Ref
	for _, ticket := range r.tickets() {
		got = append(got, ticket.Ref)
	}
	r.same("the jobs with tickets", got, want)
	r.audit()
}

// events returns those that were not announced before.
func (r *rig) events(caller string) (words []string) {
	r.must(r.Sessions.PublishEvents(ctx, caller, func(_ context.Context, events []queue.SessionEvent) error {
		for _, e := range events {
			words = append(words, fmt.Sprintf("%s/%s", e.State, e.Reason))
		}
		return nil
	}))
	return words
}

func (r *rig) dirty() []queue.Ref {
	news, err := r.Workers.Heartbeat(ctx, "w", queue.Condition{})
	r.must(err)
	for _, ref := range news.Sessions {
		r.must(errorOf(r.Hosting.Sync(ctx, ref, "w")))
	}
	return news.Sessions
}

func TestConcurrentAcquiresOfAKeyThroughTwoLedgersShareOneSession(t *testing.T) {
	r := newRig(t)
	r.host("w", 10)
	second, err := queue.Open(ctx, r.server.URL())
	r.must(err)
	defer second.Close()
	second.AddHook(&wire{twice: true})
	const key = "a:a key: with *, ü and\nmore"
	got := make([]queue.Ref, 16)
	atOnce(len(got), func(i int) {
		if session, err := []*queue.Ledger{r.Ledger, second}[i%2].Sessions.Acquire(ctx, wanted(key, api.Lifetime{})); err == nil {
			got[i] = session.Ref
		}
	})
	r.same("the sessions", slices.Compact(got), r.dirty())
	for _, other := range []string{key + " ", "b" + key[1:], "a:", "a:"} {
		got = append(got, r.session(other, api.Lifetime{}))
	}
	hosted, err := r.Hosting.List(ctx, "w")
	r.must(err)
	r.same("sessions of other keys and tenants, and of none", len(hosted), 5)
}

func TestAcquireRefusesWhatWasNotAskedForAndSaysWhatItReplaces(t *testing.T) {
	r := newRig(t)
	r.fails(errorOf(r.Sessions.Acquire(ctx, wanted("a:k", api.Lifetime{}))), queue.ErrUnserved)
	r.host("w", 1)
	first := r.session("a:k", api.Lifetime{})
	for want, changes := range map[error][]func(*queue.NewSession){
		queue.ErrKeyTaken: {
			func(s *queue.NewSession) { s.Template = "other" },
			func(s *queue.NewSession) { s.Spec.Image = "other" },
			func(s *queue.NewSession) { s.Exclusive = true },
		},
		queue.ErrConflict: {func(s *queue.NewSession) { s.Ref, s.Fingerprint = first, "other" }},
	} {
		for _, change := range changes {
			s := wanted("a:k", api.Lifetime{})
			change(s)
			r.fails(errorOf(r.Sessions.Acquire(ctx, s)), want)
		}
	}
	r.fail(first, queue.SandboxFailed)
	r.must(errorOf(r.Sessions.Delete(ctx, first)))
	r.expectSession(first, api.SessionLost, api.ReasonSandboxLost)
	second := r.session("a:k", api.Lifetime{})
	r.same("replaced", r.expectSession(second, api.SessionActive, api.ReasonCreated).Replaced, first.ID)
	r.reapOld(retention)
	r.same("the key's session once the first is forgotten", r.session("a:k", api.Lifetime{}), second)
}

func TestWorkerThatDrainsOrIsOutOfMemoryGetsNoNewSession(t *testing.T) {
	r := newRig(t)
	r.host("w", 10)
	parked := r.session("a:parked", api.Lifetime{})
	r.must(errorOf(r.Workers.Heartbeat(ctx, "w", queue.Condition{SessionsFull: true})))
	r.fails(errorOf(r.Sessions.Acquire(ctx, wanted("a:new", api.Lifetime{}))), queue.ErrSessionsFull)
	r.must(errorOf(r.Sessions.Release(ctx, parked)))
	r.must(errorOf(r.Workers.Heartbeat(ctx, "w", queue.Condition{Stopping: true})))
	r.fails(errorOf(r.Sessions.Acquire(ctx, wanted("a:new", api.Lifetime{}))), queue.ErrUnserved)
	r.expectSession(parked, api.SessionParked, api.ReasonReleased)
}

func TestSessionJobsTakeTurnsInOrderAndBackgroundOnesStepAside(t *testing.T) {
	r := newRig(t)
	r.wire.twice = true
	r.host("w", 1)
	session, err := r.Sessions.Acquire(ctx, wanted("a:k", api.Lifetime{}))
	r.must(err)
	ref := session.Ref
	first, server := r.submit("a:first", in(ref), priority(api.PriorityLow)), r.submit("a:server", in(ref), background)
	skipped, last := r.submit("a:skipped", in(ref)), r.submit("a:last", in(ref), priority(api.PriorityHigh))
	r.expectTickets()
	r.ready(ref)
	r.expectTickets(first)
	r.must(errorOf(r.Holds.Release(ctx, r.take("w"))))
	r.expectTickets(first)
	hold := r.start("w")
	r.expectTickets()
	r.finish(hold, api.StatusFailed)
	r.expectTickets(server)
	hold = r.take("w")
	r.expectTickets()
	r.must(errorOf(r.Holds.Claim(ctx, hold, 1)))
	r.expectTickets(skipped)
	_, _, err = r.Jobs.Cancel(ctx, skipped)
	r.must(err)
	r.expectTickets(last)
	unfinished, _, err := r.Jobs.ListInSession(ctx, ref, true, 0, 10)
	r.must(err)
	r.same("unfinished", []any{len(unfinished), unfinished[1].Info().Background, unfinished[1].Info().Session}, []any{2, true, ref.ID})

	inbox := newInbox(1)
	intake, err := r.Tickets.StartSessionIntake("w", inbox, slog.New(slog.DiscardHandler))
	r.must(err)
	defer intake.Stop()
	r.same("the worker's ticket", inbox.next(t).Number, r.tickets()[0].Number)
}

func TestEndOfASessionEndsItsWaitingJobsAndNoneRunsAgain(t *testing.T) {
	for code, end := range map[api.Code]func(*rig, queue.Ref){
		api.CodeSessionEnded: func(r *rig, ref queue.Ref) { r.must(errorOf(r.Sessions.Delete(ctx, ref))) },
		api.CodeSessionLost:  func(r *rig, ref queue.Ref) { r.fail(ref, queue.SandboxFailed) },
	} {
		r := newRig(t)
		r.host("w", 1)
		ref := r.session("a:k", api.Lifetime{})
		r.submit("a:running", in(ref), idempotent, background)
		running := r.start("w")
		r.submitMany("a:waiting", queue.MaxSessionJobs-1, in(ref))
		r.fails(errorOf(r.Jobs.Submit(ctx, newJob("a:surplus", in(ref)))), queue.ErrSessionBusy)
		held := r.take("w")
		end(r, ref)
		r.fails(errorOf(r.Holds.Claim(ctx, held, 1)), queue.ErrNotHeld)
		r.fails(errorOf(r.Jobs.Submit(ctx, newJob("a:late", in(ref)))), queue.ErrSessionOver)
		r.same("the error", r.expect(r.submit("a:waiting200", in(ref)), api.StatusError, 0).Error.Code, code)
		r.finish(running, api.StatusLost)
		r.expect(running.Ref, api.StatusLost, 1)
		r.must(r.Workers.Deregister(ctx, "w"))
		r.events("d")
		r.expectEmpty()
	}
}

func TestSessionsOutliveARestartButNotALongAbsence(t *testing.T) {
	r := newRig(t)
	const grace = queue.DefaultSessionGrace
	r.host("w", 2)
	ref := r.session("a:k", api.Lifetime{})
	running, waiting := r.submit("a:running", in(ref)), r.submit("a:waiting", in(ref))
	r.start("w")
	r.watch(grace+time.Second, "w")
	r.must(r.Workers.Deregister(ctx, "w"))
	r.expect(running, api.StatusLost, 1)
	r.watch(grace - time.Second)
	r.must(r.Workers.Register(ctx, queue.Registration{Incarnation: "second", ID: "w", Group: group, Slots: 1, MaxSessions: 2}))
	r.watch(grace, "second")
	r.same("the next job", r.take("second").Ref, waiting)

	r.must(r.Workers.Deregister(ctx, "second"))
	r.pass(time.Hour) // an outage, in which the worker could not come back
	r.watch(grace)
	r.expectSession(ref, api.SessionActive, api.ReasonCreated)
	r.watch(time.Second)
	r.expectSession(ref, api.SessionLost, api.ReasonWorkerLost)
	r.same("the error", r.expect(waiting, api.StatusError, 0).Error.Code, api.CodeSessionLost)
	r.events("d")
	r.expectEmpty()
}

func TestEventsComeInOrderFromOneDispatcherAtATime(t *testing.T) {
	r := newRig(t)
	r.wire.twice = true
	r.host("w", 1)
	ref := r.session("a:k", api.Lifetime{})
	r.must(errorOf(r.Sessions.Release(ctx, ref)))
	r.session("a:k", api.Lifetime{})
	r.must(errorOf(r.Sessions.Pause(ctx, ref)))
	outage := errors.New("NATS is away")
	r.fails(r.Sessions.PublishEvents(ctx, "first", func(context.Context, []queue.SessionEvent) error { return outage }), outage)
	r.submit("a:job", in(ref))
	r.must(errorOf(r.Sessions.Delete(ctx, ref)))
	r.same("events while the first has them", r.events("second"), []string{})
	r.pass(5 * time.Second)
	r.same("events", strings.Join(r.events("second"), " "), "active/created parked/released active/acquired paused/requested active/used ended/deleted")
	r.same("events again", r.events("first"), []string{})
}

func TestEventsCarryTheSessionsKeyAndLabels(t *testing.T) {
	r := newRig(t)
	r.host("w", 1)
	request := wanted("a:k", api.Lifetime{})
	request.Head.Labels = map[string]string{"user": "7"}
	r.must(errorOf(r.Sessions.Acquire(ctx, request)))
	r.ready(request.Ref)
	var got []queue.SessionEvent
	r.must(r.Sessions.PublishEvents(ctx, "d", func(_ context.Context, events []queue.SessionEvent) error {
		got = append(got, events...)
		return nil
	}))
	r.same("events", got, []queue.SessionEvent{{Ref: request.Ref, State: api.SessionActive, Reason: api.ReasonCreated, Key: "k", Labels: request.Head.Labels}})
}

func TestParallelJobsNeitherWaitForTheTurnNorHoldIt(t *testing.T) {
	r, ref := sessionRig(t, api.Lifetime{})
	r.submit("a:first", in(ref))
	first := r.start("w")
	second, one, other := r.submit("a:second", in(ref)), r.submit("a:p1", in(ref), parallel), r.submit("a:p2", in(ref), parallel)
	r.expectTickets(one, other)
	running := r.start("w")
	r.must(errorOf(r.Holds.Release(ctx, r.take("w"))))
	r.finish(first, api.StatusSucceeded)
	r.expectTickets(other, second)
	r.finish(r.start("w"), api.StatusSucceeded)
	r.finish(r.start("w"), api.StatusSucceeded)
	r.fails(errorOf(r.Sessions.Pause(ctx, ref)), queue.ErrSessionBusy)
	r.fails(errorOf(r.Sessions.Hibernate(ctx, ref)), queue.ErrSessionBusy)
	r.finish(running, api.StatusSucceeded)

	r.submit("a:server", in(ref), parallel, background)
	r.fails(errorOf(r.Sessions.Pause(ctx, ref)), queue.ErrSessionBusy)
	r.start("w")
	r.must(errorOf(r.Sessions.Pause(ctx, ref)))
	r.expectSession(ref, api.SessionPaused, api.ReasonRequested)
}

func TestResultsAreListedFromACursorInTheOrderOfTheirEnd(t *testing.T) {
	r, ref := sessionRig(t, api.Lifetime{})
	for _, name := range []string{"a:1", "a:2", "a:open"} {
		r.submit(name, in(ref), parallel)
	}
	early, late := r.start("w"), r.start("w")
	r.finish(late, api.StatusFailed)
	r.pass(time.Second)
	for _, name := range []string{"a:alone", "b:other"} {
		_, _, err := r.Jobs.Cancel(ctx, r.submit(name))
		r.must(err)
	}
	r.must(r.Batches.Cancel(ctx, r.batch("a:rows", 1)))
	r.must(r.Batches.CompletePendingWork(ctx, noNudge))
	r.finish(early, api.StatusSucceeded)

	follow := func(session string, cursor int64) (ids []string, cursors []int64) {
		for {
			page, err := r.Jobs.EndedAfter(ctx, "a", session, cursor, 1)
			if r.must(err); len(page) == 0 {
				return ids, cursors
			}
			r.same("the size of a page", len(page), 1)
			cursor = page[0].Number
			ids, cursors = append(ids, page[0].Ref.ID), append(cursors, cursor)
		}
	}
	ids, cursors := follow("", 0)
	r.same("the tenant's results", ids, "[2 alone 1]")
	ids, _ = follow(ref.ID, 0)
	r.same("the session's results", ids, "[2 1]")
	r.reapOld(retention - time.Second)
	ids, _ = follow("", cursors[0])
	r.same("the results after one that is forgotten", ids, "[alone 1]")
	ids, _ = follow(ref.ID, cursors[1])
	r.same("the session's results after another's", ids, "[1]")
}
