//go:build linux

package queue_test

import (
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

const week = 7 * 24 * time.Hour

// expectDeadlines checks how long it is until a session idles, hibernates and expires. 0 is never.
func (r *rig) expectDeadlines(ref queue.Ref, idles, hibernates, expires time.Duration) {
	r.t.Helper()
	info, got := r.record(ref).Info(), make([]time.Duration, 3)
	for i, at := range []*time.Time{info.IdlesAt, info.HibernatesAt, info.ExpiresAt} {
		if at != nil {
			got[i] = at.Sub(r.now)
		}
	}
	r.same("the times until it idles, hibernates and expires", got, []time.Duration{idles, hibernates, expires})
}

func TestSessionWithoutATTLHibernatesUnusedAndIsDeletedLater(t *testing.T) {
	for disuse, want := range map[queue.Disuse]queue.Disuse{
		{}: {HibernateAfter: 4 * time.Hour, Keep: week},
		{HibernateAfter: time.Minute, Keep: time.Hour}: {HibernateAfter: time.Minute, Keep: time.Hour},
	} {
		r := newRig(t)
		r.host("w", 1)
		request := wanted("a:k", api.Lifetime{})
		request.Disuse = disuse
		r.must(errorOf(r.Sessions.Acquire(ctx, request)))
		ref := request.Ref
		r.ready(ref)
		r.expectDeadlines(ref, 0, want.HibernateAfter, want.HibernateAfter+want.Keep)
		r.leavesAfter(want.HibernateAfter, ref, api.ReasonUnused)
		r.pass(time.Second) // the save takes a while
		r.save(ref, queue.SaveToHibernate, "files")
		r.expectSession(ref, api.SessionHibernated, api.ReasonUnused)
		r.expectDeadlines(ref, 0, 0, want.Keep)
		r.pass(want.Keep - time.Second)
		r.expectFiles("files", true)
		r.firesAfter(time.Second, ref, api.SessionEnded, api.ReasonUnused)
		r.expectFiles("files", false)
	}
}

func TestOnlyACallerRestartsTheDisuseClock(t *testing.T) {
	r, ref := sessionRig(t, api.Lifetime{})
	var hold queue.Hold
	for _, c := range []struct {
		what     string
		call     func()
		restarts bool
	}{
		{"a touch", func() { r.must(errorOf(r.Sessions.Touch(ctx, ref))) }, true},
		{"a read", func() { r.must(errorOf(r.Sessions.Get(ctx, ref))) }, false},
		{"an acquire", func() { r.session("a:k", api.Lifetime{}) }, true},
		{"a checkpoint", func() { r.save(ref, queue.SaveCheckpoint, "files") }, false},
		{"a wake", func() { r.wake(ref) }, true},
		{"a new job", func() { r.submit("a:job", in(ref)) }, true},
		{"a job's end", func() { r.finish(r.start("w"), api.StatusSucceeded) }, true},
		{"a new background job", func() { r.submit("a:server", in(ref), background) }, true},
		{"its start", func() { hold = r.start("w") }, false},
		{"its end", func() { r.finish(hold, api.StatusFailed) }, false},
	} {
		before := r.record(ref).Info().HibernatesAt
		r.tick(time.Hour)
		c.call()
		want := *before
		if c.restarts {
			want = r.now.Add(4 * time.Hour)
		}
		r.same("when it hibernates after "+c.what, r.record(ref).Info().HibernatesAt, want)
	}

	r.submit("a:second-server", in(ref), background)
	r.start("w")
	r.submit("a:long", in(ref))
	hold = r.start("w")
	r.tick(5 * time.Hour)
	r.same("why it leaves while a job runs", r.record(ref).Leaving, "")
	r.finish(hold, api.StatusSucceeded)
	r.leavesAfter(4*time.Hour, ref, api.ReasonUnused)
	r.fail(ref, queue.HibernationFailed)
	r.leavesAfter(30*time.Second, ref, api.ReasonUnused)
}

func TestAGivenTTLDestroysASessionThatIsHibernated(t *testing.T) {
	r, ref := sessionRig(t, lifetime(2*week.Seconds(), 0, ""))
	r.expectDeadlines(ref, 0, 0, 2*week)
	r.hibernate(ref, "files")
	r.tick(week + time.Hour)
	r.wake(ref)
	r.hibernate(ref, "files")
	r.expectFiles("files", true)
	r.firesAfter(week-time.Hour, ref, api.SessionEnded, api.ReasonTTL)
	r.expectFiles("files", false)
}

func TestAnAcquireSetsTheClocksThatItGivesFromNow(t *testing.T) {
	const s = time.Second
	r := newRig(t)
	r.host("w", 100)
	for name, c := range map[string]struct {
		first, second              api.Lifetime
		idles, hibernates, expires time.Duration
	}{
		"none":            {lifetime(60, 20, ""), api.Lifetime{}, 15 * s, 0, 55 * s},
		"the same":        {lifetime(60, 20, ""), lifetime(60, 20, ""), 20 * s, 0, 60 * s},
		"only a TTL":      {lifetime(60, 20, ""), api.Lifetime{TTLS: new(30.0)}, 15 * s, 0, 30 * s},
		"only on_idle":    {lifetime(60, 20, ""), api.Lifetime{OnIdle: api.OnIdleKill}, 20 * s, 0, 55 * s},
		"never":           {lifetime(60, 20, ""), lifetime(0, 0, ""), 0, 0, 0},
		"a first TTL":     {api.Lifetime{}, api.Lifetime{TTLS: new(30.0)}, 0, 0, 30 * s},
		"a first timeout": {api.Lifetime{}, api.Lifetime{IdleTimeoutS: new(30.0)}, 30 * s, 4 * time.Hour, 4*time.Hour + week},
	} {
		t.Run(name, func(t *testing.T) {
			r.t = t
			ref := r.session("a:"+name, c.first)
			r.pass(5 * s)
			r.same("the session", r.session("a:"+name, c.second), ref)
			r.expectDeadlines(ref, c.idles, c.hibernates, c.expires)
		})
	}
	r.t = t
}

func TestAChangeOfOnIdleRestartsTheIdleClockOfAPausedSession(t *testing.T) {
	r, ref := sessionRig(t, lifetime(0, 10, api.OnIdlePause))
	r.firesAfter(10*time.Second, ref, api.SessionPaused, api.ReasonIdle)
	r.tick(time.Hour)
	r.must(errorOf(r.Sessions.SetLifetime(ctx, ref, api.Lifetime{OnIdle: api.OnIdleHibernate})))
	r.leavesAfter(10*time.Second, ref, api.ReasonIdle)
	r.fail(ref, queue.HibernationFailed)
	r.tick(10 * time.Second)
	r.leavesAfter(20*time.Second, ref, api.ReasonIdle)
	r.save(ref, queue.SaveToHibernate, "files")
	r.expectSession(ref, api.SessionHibernated, api.ReasonIdle)
	r.tick(time.Hour)
	r.must(errorOf(r.Sessions.SetLifetime(ctx, ref, api.Lifetime{OnIdle: api.OnIdleKill})))
	r.firesAfter(10*time.Second, ref, api.SessionEnded, api.ReasonIdle)
}

func TestIdleKillOutlastsADrainButNotAHibernationThatWasAskedFor(t *testing.T) {
	r, drained := sessionRig(t, lifetime(0, 10, api.OnIdleKill))
	asked := r.session("a:asked", lifetime(0, 10, api.OnIdleKill))
	r.hibernate(asked, "files")
	r.must(errorOf(r.Hosting.Drain(ctx, drained, "w", false)))
	r.save(drained, queue.SaveToHibernate, "files")
	r.firesAfter(10*time.Second, drained, api.SessionEnded, api.ReasonIdle)
	r.tick(time.Hour)
	r.expectSession(asked, api.SessionHibernated, api.ReasonRequested)
}

func TestANewIdleTimeoutAloneKillsNoPausedSession(t *testing.T) {
	r, ref := sessionRig(t, lifetime(0, 10, api.OnIdleKill))
	r.must(errorOf(r.Sessions.Pause(ctx, ref)))
	r.must(errorOf(r.Sessions.SetLifetime(ctx, ref, api.Lifetime{IdleTimeoutS: new(5.0)})))
	r.tick(time.Hour)
	r.expectSession(ref, api.SessionPaused, api.ReasonRequested)
}
