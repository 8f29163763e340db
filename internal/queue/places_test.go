//go:build linux

package queue_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// evicts checks that a request must wait for this session to hibernate, and notes that in the request.
func (r *rig) evicts(request *queue.NewSession, want queue.Ref) {
	r.t.Helper()
	_, err := r.Sessions.Acquire(ctx, request)
	evicting, is := errors.AsType[*queue.EvictingError](err)
	if !is {
		r.t.Fatalf("got the error %v, want an eviction", err)
	}
	leaving := r.record(want)
	r.same("the eviction", []any{evicting.Session, evicting.Worker, leaving.Leaving}, []any{want, leaving.Worker, api.ReasonEvicted})
	request.Evicted = *evicting
}

func (r *rig) parked(name string) queue.Ref {
	r.t.Helper()
	ref := r.session(name, api.Lifetime{})
	r.pass(time.Second)
	r.must(errorOf(r.Sessions.Release(ctx, ref)))
	return ref
}

func TestAtCapacityTheOldestParkedSessionHibernatesAndAnActiveOneNever(t *testing.T) {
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
	r.wire.twice = false // each try of an acquire asks another parked session to leave
	for _, i := range []int{2, 1} {
		request := wanted(fmt.Sprint("b:", i), api.Lifetime{})
		r.evicts(request, refs[i])
		r.save(refs[i], queue.SaveToHibernate, "files")
		r.expectSession(refs[i], api.SessionHibernated, api.ReasonEvicted)
		session, err := r.Sessions.Acquire(ctx, request)
		r.must(err)
		r.same("the newcomer's worker", session.Worker, request.Evicted.Worker)
	}
	r.fails(errorOf(r.Sessions.Acquire(ctx, wanted("b:new", api.Lifetime{}))), queue.ErrSessionsFull)
	r.fails(errorOf(r.Sessions.Wake(ctx, refs[1], api.ReasonUsed)), queue.ErrSessionsFull)
	r.expectFiles("files", true)
}

func TestAnEvictionThatDoesNotComeOffKeepsTheSessionAndRefusesTheNewcomer(t *testing.T) {
	r := newRig(t)
	r.host("w", 1)
	ref, request := r.parked("a:k"), wanted("b:new", api.Lifetime{})
	r.evicts(request, ref)
	r.evicts(request, ref)
	r.fail(ref, queue.HibernationFailed)
	r.fails(errorOf(r.Sessions.Acquire(ctx, request)), queue.ErrSessionsFull)
	info := r.expectSession(ref, api.SessionParked, api.ReasonReleased)
	r.same("the session's worker and error", []any{info.Worker, info.Error}, []any{"w", errNoRoom})

	r.pass(30 * time.Second)
	r.evicts(request, ref)
	r.same("acquired again", r.session("a:k", api.Lifetime{}), ref)
	r.save(ref, queue.SaveToHibernate, "files")
	r.expectSession(ref, api.SessionActive, api.ReasonAcquired)
	r.fails(errorOf(r.Sessions.Acquire(ctx, request)), queue.ErrSessionsFull)
}

func TestATenantAtItsShareGetsAPlaceOnlyOnceItsOwnSessionHasLeft(t *testing.T) {
	r := newRig(t)
	r.host("w", 10)
	sleeper := r.session("a:sleeper", api.Lifetime{})
	r.hibernate(sleeper, "files")
	parked, request := r.parked("a:parked"), wanted("a:new", api.Lifetime{})
	r.beat("w", queue.Condition{FullFor: []string{"a"}})

	r.evicts(request, parked)
	r.same("the refusal of a wake", errorOf(r.Sessions.Wake(ctx, sleeper, api.ReasonUsed)), &request.Evicted)
	r.fail(parked, queue.HibernationFailed)
	r.fails(errorOf(r.Sessions.Acquire(ctx, request)), queue.ErrSessionsFull)
	r.fails(errorOf(r.Sessions.Wake(ctx, sleeper, api.ReasonUsed)), queue.ErrSessionsFull)

	r.pass(time.Minute)
	r.evicts(request, parked)
	r.save(parked, queue.SaveToHibernate, "files")
	r.must(errorOf(r.Sessions.Acquire(ctx, request)))
}

func TestSessionsThatWakeTogetherLeavePlacesForOtherTenants(t *testing.T) {
	r := newRig(t)
	r.host("w", 100)
	var refs []queue.Ref
	for i := range 5 {
		refs = append(refs, r.session("a:", api.Lifetime{}))
		r.hibernate(refs[i], "files")
	}
	r.loseWorker("w")
	for _, ref := range refs {
		r.submit("a:job-"+ref.ID, in(ref))
	}
	r.host("v", 5)
	r.tick(time.Second)
	hosted, err := r.Hosting.List(ctx, "v")
	r.must(err)
	r.same("the sessions that woke", len(hosted), 4)
	r.session("b:", api.Lifetime{})
}

func TestAJobOfAHibernatedSessionEvictsOneOtherAndWaitsForItsPlace(t *testing.T) {
	r := newRig(t)
	r.wire.twice = true
	r.host("w", 2)
	ref := r.session("a:k", api.Lifetime{})
	r.hibernate(ref, "files")
	oldest, spared := r.parked("b:oldest"), r.parked("c:spared")
	job := r.submit("a:job", in(ref))
	r.tick(time.Second)
	r.tick(time.Second)
	r.same("why the two leave", []any{r.record(oldest).Leaving, r.record(spared).Leaving}, []any{api.ReasonEvicted, ""})
	r.save(oldest, queue.SaveToHibernate, "files")
	r.tick(time.Second)
	r.ready(ref)
	r.expectTickets(job)
}

func TestATenantAtItsQuotaEvictsItsOwnAndHibernatedSessionsDoNotCount(t *testing.T) {
	r := newRig(t)
	r.host("w", 100)
	r.must(r.Shares.Set(ctx, map[string]queue.Share{"a": {Weight: 1, MaxSessions: 1}}))
	r.parked("b:older")
	own, request := r.parked("a:own"), wanted("a:new", api.Lifetime{})
	r.evicts(request, own)
	r.save(own, queue.SaveToHibernate, "files")
	r.must(errorOf(r.Sessions.Acquire(ctx, request)))
	r.same("the refusal of a wake", errorOf(r.Sessions.Wake(ctx, own, api.ReasonUsed)), &queue.QuotaError{Quota: queue.QuotaSessions, Limit: 1})
}

func TestNewSessionsPackOntoTheFullestWorkerThatIsNotCrowded(t *testing.T) {
	for name, c := range map[string]struct {
		places  int
		crowded []string
		// after is how many sessions "w" has before "v" joins, and want has the workers of the next three.
		after int
		want  string
	}{
		"room to spare":       {100, nil, 1, "www"},
		"few places":          {3, nil, 2, "wvv"},
		"16 for each slot":    {100, nil, 15, "wvv"},
		"the fullest crowded": {100, []string{"w"}, 1, "vvv"},
		"all crowded":         {100, []string{"w", "v"}, 1, "vvw"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.host("w", c.places)
			for range c.after {
				r.session("a:", api.Lifetime{})
			}
			r.host("v", c.places)
			for _, worker := range c.crowded {
				r.beat(worker, queue.Condition{Crowded: true})
			}
			got := ""
			for range 3 {
				got += r.record(r.session("b:", api.Lifetime{})).Worker
			}
			r.same("the workers", got, c.want)
		})
	}
}
