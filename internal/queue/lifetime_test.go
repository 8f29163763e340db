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

func lifetime(ttl, idle float64, onIdle api.OnIdle) api.Lifetime {
	return api.Lifetime{TTLS: &ttl, IdleTimeoutS: &idle, OnIdle: onIdle}
}

func (r *rig) tick(d time.Duration) {
	r.pass(d)
	r.must(r.Sessions.FireTimers(ctx, noNudge))
}

// firesAfter checks that a session keeps its state until just that much time has passed.
func (r *rig) firesAfter(d time.Duration, ref queue.Ref, state api.SessionState, reason api.SessionReason) {
	r.t.Helper()
	before, err := r.Sessions.Get(ctx, ref)
	r.must(err)
	r.tick(d - time.Microsecond)
	r.expectSession(ref, before.State(), before.Reason)
	r.dirty()
	r.tick(time.Microsecond)
	r.expectSession(ref, state, reason)
	if before.Hibernated() {
		r.same("what the worker is told of", r.dirty(), []queue.Ref{})
	} else {
		r.same("what the worker is told of", r.dirty(), []queue.Ref{ref})
	}
	r.audit()
}

// leavesAfter checks that a session's worker is asked to hibernate it once just that much time has passed.
func (r *rig) leavesAfter(d time.Duration, ref queue.Ref, reason api.SessionReason) {
	r.t.Helper()
	r.tick(d - time.Microsecond)
	r.same("why it leaves early", r.record(ref).Leaving, "")
	r.dirty()
	r.pass(time.Microsecond)
	var nudged []string
	r.wire.twice = false // only the first run has news
	r.must(r.Sessions.FireTimers(ctx, func(incarnation string) { nudged = append(nudged, incarnation) }))
	r.wire.twice = true
	r.same("why it leaves, and who is told of what", []any{r.record(ref).Leaving, nudged, r.dirty()}, []any{reason, []string{"w"}, []queue.Ref{ref}})
	r.audit()
}

func sessionRig(t *testing.T, l api.Lifetime) (*rig, queue.Ref) {
	r := newRig(t)
	r.wire.twice = true
	r.host("w", 100)
	return r, r.session("a:k", l)
}

func TestTTLDestroysASessionThatIsPausedOrBusy(t *testing.T) {
	r, paused := sessionRig(t, lifetime(60, 10, api.OnIdlePause))
	r.firesAfter(10*time.Second, paused, api.SessionPaused, api.ReasonIdle)
	r.firesAfter(50*time.Second, paused, api.SessionEnded, api.ReasonTTL)
	busy := r.session("a:busy", lifetime(60, 10, api.OnIdleKill))
	r.submit("a:job", in(busy))
	r.start("w")
	r.firesAfter(time.Minute, busy, api.SessionEnded, api.ReasonTTL)
}

func TestSessionPastItsTTLIsOverWithoutTheReaper(t *testing.T) {
	r, ref := sessionRig(t, lifetime(60, 0, ""))
	r.pass(time.Minute)
	r.fails(errorOf(r.Jobs.Submit(ctx, newJob("a:job", in(ref)))), queue.ErrSessionOver)
	second := r.session("a:k", lifetime(60, 0, ""))
	r.pass(time.Minute)
	r.must(errorOf(r.Sessions.SetLifetime(ctx, second, lifetime(600, 0, ""))))
	r.expectSession(second, api.SessionEnded, api.ReasonTTL)
}

func TestIdleClockRunsOnlyWithoutAJobAndStartsAnewAfterEach(t *testing.T) {
	r := newRig(t)
	r.host("w", 1)
	session, err := r.Sessions.Acquire(ctx, wanted("a:k", lifetime(0, 10, api.OnIdleKill)))
	r.must(err)
	r.tick(time.Minute) // a slow start
	r.ready(session.Ref)
	for i, kind := range []option{idempotent, background} {
		r.tick(9 * time.Second)
		r.submit(fmt.Sprint("a:job", i), in(session.Ref), kind)
		r.tick(time.Minute)
		hold := r.start("w")
		r.tick(time.Minute)
		if i == 0 {
			r.fails(errorOf(r.Sessions.Pause(ctx, session.Ref)), queue.ErrSessionBusy)
		}
		r.finish(hold, api.StatusSucceeded)
	}
	r.firesAfter(10*time.Second, session.Ref, api.SessionEnded, api.ReasonIdle)
}

func TestEveryResumeArmsTheIdleClockButAFileCallAloneDoesNot(t *testing.T) {
	r, ref := sessionRig(t, lifetime(0, 10, api.OnIdlePause))
	r.tick(6 * time.Second)
	r.must(errorOf(r.Sessions.Wake(ctx, ref, api.ReasonUsed)))
	r.firesAfter(4*time.Second, ref, api.SessionPaused, api.ReasonIdle)
	for reason, resume := range map[api.SessionReason]func(){
		api.ReasonUsed:      func() { r.must(errorOf(r.Sessions.Wake(ctx, ref, api.ReasonUsed))) },
		api.ReasonRequested: func() { r.must(errorOf(r.Sessions.Wake(ctx, ref, api.ReasonRequested))) },
		api.ReasonAcquired:  func() { r.session("a:k", api.Lifetime{}) },
	} {
		r.tick(time.Hour)
		resume()
		r.expectSession(ref, api.SessionActive, reason)
		r.same("what the worker is told of", r.dirty(), []queue.Ref{ref})
		r.firesAfter(10*time.Second, ref, api.SessionPaused, api.ReasonIdle)
	}
}

func TestReplacedTimerNeverFiresAndAbsentFieldsStay(t *testing.T) {
	r, ref := sessionRig(t, lifetime(60, 10, api.OnIdlePause))
	set := func(l api.Lifetime) { r.must(errorOf(r.Sessions.SetLifetime(ctx, ref, l))) }
	r.pass(10 * time.Second) // due, but the reaper has not come by
	set(api.Lifetime{IdleTimeoutS: new(0.0)})
	r.tick(40 * time.Second)
	set(api.Lifetime{TTLS: new(0.0)})
	r.tick(100 * time.Hour)
	set(api.Lifetime{TTLS: new(100.0), IdleTimeoutS: new(20.0)})
	r.tick(5 * time.Second)
	set(api.Lifetime{OnIdle: api.OnIdleKill})
	info := r.expectSession(ref, api.SessionActive, api.ReasonCreated)
	r.same("the clocks", []any{info.ExpiresAt.Sub(r.now), info.IdleTimeoutS}, []any{95 * time.Second, 20})
	r.firesAfter(20*time.Second, ref, api.SessionEnded, api.ReasonIdle)
}

func TestSessionThatTurnsBusyAsItsTimerFiresIsLeftAlone(t *testing.T) {
	r, late := sessionRig(t, lifetime(0, 1, api.OnIdleKill))
	r.pass(time.Second)
	r.submit("a:just-in-time", in(late))
	r.tick(0)
	r.expectSession(late, api.SessionActive, api.ReasonCreated)

	// In a true race either may win, but a job is never accepted and then cut off.
	for i := range 30 {
		ref := r.session(fmt.Sprint("a:", i), lifetime(0, 1, api.OnIdleKill))
		r.pass(time.Second)
		job, failures := newJob(fmt.Sprint("a:job", i), in(ref)), make([]error, 2)
		atOnce(2, func(side int) {
			if side == i%2 {
				failures[0] = errorOf(r.Jobs.Submit(ctx, job))
			} else {
				failures[1] = r.Sessions.FireTimers(ctx, noNudge)
			}
		})
		if errors.Is(failures[0], queue.ErrSessionOver) {
			r.expectSession(ref, api.SessionEnded, api.ReasonIdle)
		} else {
			r.must(errors.Join(failures...))
			r.expectSession(ref, api.SessionActive, api.ReasonCreated)
			r.expect(job.Ref, api.StatusQueued, 0)
		}
	}
}
