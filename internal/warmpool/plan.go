package warmpool

import (
	"cmp"
	"time"
)

const (
	// maxStarts bounds concurrent Starts. Refills leave one of them to waiters.
	maxStarts = 4
	// healthInterval is the time between checks of an idle sandbox.
	healthInterval = 5 * time.Second
	// resetGrace is how long a waiter counts on a Reset or a routine Check, and
	// destroyGrace on the room from a Destroy. Both are far above the usual time.
	resetGrace   = 50 * time.Millisecond
	destroyGrace = 2 * time.Second
	// briefLease is about what a Start takes.
	briefLease = 100 * time.Millisecond
	// maxWaitersPerSandbox is how many waiters may count on one busy sandbox.
	maxWaitersPerSandbox = 2
	longestSleep         = time.Hour
)

// pass is one round of decisions, made under the lock.
type pass[S Sandbox] struct {
	*Pool[S]
	now time.Time
	// wake is the first moment at which time alone changes a decision.
	wake time.Time
	// room is the space under the cap that no waiter has reserved, and
	// freeing the same for space that is about to appear.
	room, freeing int
}

// plan serves the waiters in order, maintains the idle sandboxes, and refills with
// what room is left.
func (p *Pool[S]) plan() {
	if p.closed {
		p.timer.Stop()
		return
	}
	now := time.Now()
	s := pass[S]{Pool: p, now: now, wake: now.Add(longestSleep), room: p.config.Cap - len(p.entries)}
	for _, e := range p.entries {
		e.leaseWaiters = 0
		if e.waiter != nil && (e.state != checking || !e.waiter.offered) {
			e.waiter = nil
		}
		if e.state == destroying && e.destroyErr == nil && !s.reached(e.since.Add(destroyGrace)) {
			s.freeing++
		}
	}
	for _, w := range p.waiters {
		if !w.offered {
			s.serve(w)
		}
	}
	for _, e := range p.entries {
		if e.state == ready {
			s.maintain(e)
		}
	}
	s.refill()
	p.timer.Reset(s.wake.Sub(now))
}

// reached reports whether a moment has come, and if not arranges a pass for then.
func (s *pass[S]) reached(moment time.Time) bool {
	if !s.now.Before(moment) {
		return true
	}
	if moment.Before(s.wake) {
		s.wake = moment
	}
	return false
}

func (s *pass[S]) serve(w *waiter[S]) {
	best := s.bestReady(w)
	if best == nil || best.spare() {
		if e := s.soonFree(w); e != nil {
			e.waiter = cmp.Or(e.waiter, w)
			e.leaseWaiters++
			return
		}
	}
	if best != nil {
		s.check(best, w)
		return
	}
	if e := s.upcoming(w); e != nil {
		e.waiter = w
		return
	}
	switch {
	case s.room > 0:
		s.room--
		if s.count(starting) < maxStarts {
			s.start(w.kind, w)
		}
	case s.freeing > 0:
		s.freeing--
	default:
		s.evict(w)
	}
}

// bestReady prefers the tenant's own sandboxes to spares, and then the most
// recently used, so that the extras of a past burst go idle and are reaped.
func (s *pass[S]) bestReady(w *waiter[S]) *entry[S] {
	var best *entry[S]
	for _, e := range s.entries {
		// However short MaxAge is, a sandbox may serve the waiter that saw it start.
		if e.state != ready || !e.suits(w) || e.expired(s.now) && !e.startedAfter(w) {
			continue
		}
		if best == nil || best.spare() && !e.spare() || best.spare() == e.spare() && e.idleEvent > best.idleEvent {
			best = e
		}
	}
	return best
}

// soonFree returns a sandbox of w's tenant that is busy with brief jobs, if others have
// most of the leases. Two jobs of a tenant then overlap by chance, and the worker has
// other work, so to wait costs less than to start a sandbox or to replace a spare.
func (s *pass[S]) soonFree(w *waiter[S]) (soonest *entry[S]) {
	own, others := 0, 0
	for _, e := range s.entries {
		mine := !e.spare() && e.suits(w)
		if e.state == leased && mine {
			own++
		} else if e.state == leased {
			others++
		}
		if mine && e.brief && e.leaseWaiters < maxWaitersPerSandbox && !e.expired(s.now) && (soonest == nil || e.leasedAt.Before(soonest.leasedAt)) && !s.reached(e.leasedAt.Add(briefLease)) {
			soonest = e
		}
	}
	if others <= own {
		return nil
	}
	return soonest
}

// upcoming returns a sandbox that will soon suit w and that no earlier waiter
// counts on. The order is the one in which they are likely to be ready.
func (s *pass[S]) upcoming(w *waiter[S]) *entry[S] {
	var oldestStart *entry[S]
	for _, e := range s.entries {
		switch {
		case e.waiter != nil || !e.suits(w):
		case e.state == starting && oldestStart == nil:
			oldestStart = e
		case (e.state == resetting || e.state == checking) && !s.reached(e.since.Add(resetGrace)):
			return e
		}
	}
	return oldestStart
}

// maintain destroys an idle sandbox that is too old or no longer needed, or checks it when that is due.
func (s *pass[S]) maintain(e *entry[S]) {
	switch idle := s.config.IdleTimeout; {
	case e.kind.MaxAge > 0 && s.reached(e.startedAt.Add(e.kind.MaxAge)):
		s.destroy(e)
	case idle > 0 && s.reached(e.idleSince.Add(idle)) && !s.needed(e):
		s.destroy(e)
	case s.reached(e.since.Add(healthInterval)):
		s.check(e, nil)
	}
}
