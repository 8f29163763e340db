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
	r.must(errorOf(r.Sessions.MarkReady(ctx, session.Ref, "/work")))
	return session.Ref
}

func (r *rig) expectSession(ref queue.Ref, state api.SessionState, reason api.SessionReason) api.Session {
	r.t.Helper()
	sessions, _, err := r.Sessions.List(ctx, ref.Tenant, 0, 500) // which, unlike Session, fires no timer
	r.must(err)
	info := sessions[slices.IndexFunc(sessions, func(s *queue.SessionRecord) bool { return s.Ref == ref })].Info()
	r.same("the session", []any{info.State, info.Reason}, []any{state, reason})
	return info
}

func in(session queue.Ref) option { return func(job *queue.NewJob) { job.Session = session.ID } }

func background(job *queue.NewJob) { job.Background = true }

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
		r.must(errorOf(r.Sessions.Sync(ctx, ref)))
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
	hosted, err := r.Sessions.OnWorker(ctx, "w")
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
	r.must(errorOf(r.Sessions.End(ctx, first, api.ReasonSandboxLost, nil)))
	r.must(errorOf(r.Sessions.End(ctx, first, api.ReasonDeleted, nil)))
	r.expectSession(first, api.SessionLost, api.ReasonSandboxLost)
	second := r.session("a:k", api.Lifetime{})
	r.same("replaced", r.expectSession(second, api.SessionActive, api.ReasonCreated).Replaced, first.ID)
	r.reapOld(retention)
	r.same("the key's session once the first is forgotten", r.session("a:k", api.Lifetime{}), second)
}

func TestAtCapacityTheOldestParkedSessionGoesAndAnActiveOneNever(t *testing.T) {
	r := newRig(t)
	r.wire.twice = true
	r.host("w1", 2)
	r.host("w2", 2)
	var refs []queue.Ref
	for i := range 4 {
		refs = append(refs, r.session(fmt.Sprint("a:", i), api.Lifetime{}))
	}
	r.fails(errorOf(r.Sessions.Acquire(ctx, wanted("b:new", api.Lifetime{}))), queue.ErrSessionsFull)
	for _, i := range []int{3, 0, 2, 1, 2} {
		r.pass(time.Second)
		r.must(errorOf(r.Sessions.Release(ctx, refs[i])))
	}
	r.must(errorOf(r.Sessions.Pause(ctx, refs[2])))
	r.same("acquired again", r.session("a:3", api.Lifetime{}), refs[3])
	r.submit("a:job", in(refs[0]))
	for _, i := range []int{2, 1} {
		session, err := r.Sessions.Acquire(ctx, wanted(fmt.Sprint("b:", i), api.Lifetime{}))
		r.must(err)
		evicted, _ := session.Evicted()
		r.same("evicted", []any{evicted, session.Worker}, []any{refs[i], r.expectSession(refs[i], api.SessionEnded, api.ReasonEvicted).Worker})
	}
	r.fails(errorOf(r.Sessions.Acquire(ctx, wanted("b:new", api.Lifetime{}))), queue.ErrSessionsFull)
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
	turn := func(want ...queue.Ref) {
		t.Helper()
		var got []queue.Ref
		for _, ticket := range r.tickets() {
			got = append(got, ticket.Ref)
		}
		r.same("the turn", got, want)
		r.audit()
	}
	turn()
	r.must(errorOf(r.Sessions.MarkReady(ctx, ref, "/work")))
	turn(first)
	r.must(errorOf(r.Holds.Release(ctx, r.take("w"))))
	turn(first)
	hold := r.start("w")
	turn()
	r.finish(hold, api.StatusFailed)
	turn(server)
	hold = r.take("w")
	turn()
	r.must(errorOf(r.Holds.Claim(ctx, hold, 1)))
	turn(skipped)
	_, _, err = r.Jobs.Cancel(ctx, skipped)
	r.must(err)
	turn(last)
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
	for reason, code := range map[api.SessionReason]api.Code{api.ReasonDeleted: api.CodeSessionEnded, api.ReasonSandboxLost: api.CodeSessionLost} {
		r := newRig(t)
		r.host("w", 1)
		ref := r.session("a:k", api.Lifetime{})
		r.submit("a:running", in(ref), idempotent, background)
		running := r.start("w")
		r.submitMany("a:waiting", queue.MaxSessionJobs-1, in(ref))
		r.fails(errorOf(r.Jobs.Submit(ctx, newJob("a:surplus", in(ref)))), queue.ErrSessionBusy)
		held := r.take("w")
		r.must(errorOf(r.Sessions.End(ctx, ref, reason, nil)))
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
	r.must(errorOf(r.Sessions.End(ctx, ref, api.ReasonDeleted, nil)))
	r.same("events while the first has them", r.events("second"), []string{})
	r.pass(5 * time.Second)
	r.same("events", strings.Join(r.events("second"), " "), "active/created parked/released active/acquired paused/requested active/used ended/deleted")
	r.same("events again", r.events("first"), []string{})
}

func TestSnapshotPinsItsBlobUntilItsLastUseIsOld(t *testing.T) {
	r := newRig(t)
	r.wire.twice = true
	r.host("w", 1)
	ref, snapshot := queue.ParseRef("a:s"), queue.Snapshot{Template: "default", Spec: queue.SessionSpec{Snapshot: "files", User: "7"}}
	r.fails(errorOf(r.Snapshots.Save(ctx, ref, snapshot)), queue.ErrNotFound)
	r.blob("a", "files")
	r.must(errorOf(r.Snapshots.Save(ctx, ref, snapshot)))
	r.reapOld(retention - time.Second)
	used, err := r.Snapshots.Use(ctx, ref)
	r.must(err)
	r.same("the snapshot", []any{used.Spec, used.UsedAt}, []any{snapshot.Spec, r.now})
	r.reapOld(retention - time.Second)
	r.must(errorOf(r.Snapshots.Get(ctx, ref)))
	fork := wanted("a:fork", api.Lifetime{})
	fork.Spec = used.Spec
	r.must(errorOf(r.Sessions.Acquire(ctx, fork)))
	r.audit()
	r.reapOld(time.Second)
	r.fails(errorOf(r.Snapshots.Get(ctx, ref)), queue.ErrNotFound)
	r.same("the blob is kept for the session", r.audit()["sandq:blob:a:files"]["pins"], 1)
	r.must(errorOf(r.Sessions.End(ctx, fork.Ref, api.ReasonDeleted, nil)))
	r.must(r.Workers.Deregister(ctx, "w"))
	r.events("d")
	r.expectEmpty()
}
