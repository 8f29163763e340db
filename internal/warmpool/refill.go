package warmpool

import "time"

// evictionPause is how long a kind makes no spares after one of them was
// evicted. Without it, a pool at its cap would start spares only to evict them.
const evictionPause = 10 * time.Second

// refill is a minimum with the state of its back-off.
type refill[S Sandbox] struct {
	Minimum[S]
	failures  int
	notBefore time.Time
}

func (r *refill[S]) pause(d time.Duration) {
	if until := time.Now().Add(d); until.After(r.notBefore) {
		r.notBefore = until
	}
}

// Keep replaces the whole set of minimums. Spares that are no longer needed go
// after the idle timeout. Of two minimums for one kind, the larger counts.
func (p *Pool[S]) Keep(minimums []Minimum[S]) {
	p.update(func() {
		previous := p.refills
		p.refills = nil
		for _, m := range minimums {
			if r := p.refillOf(m.Kind.Key); r != nil {
				r.Ready = max(r.Ready, m.Ready)
			} else {
				p.refills = append(p.refills, &refill[S]{Minimum: m})
			}
		}
		for _, old := range previous {
			if r := p.refillOf(old.Kind.Key); r != nil {
				r.failures, r.notBefore = old.failures, old.notBefore
			}
		}
	})
}

func (p *Pool[S]) refillOf(key string) *refill[S] {
	for _, r := range p.refills {
		if r.Kind.Key == key {
			return r
		}
	}
	return nil
}

// noteStart feeds the outcome of any Start into its kind's back-off.
func (p *Pool[S]) noteStart(key string, err error) {
	switch r := p.refillOf(key); {
	case r == nil:
	case err == nil:
		r.failures = 0
	default:
		r.failures++
		r.pause(backOff(r.failures))
	}
}

// refill starts one spare at a time for each kind that lacks some. It never evicts.
func (s *pass[S]) refill() {
	for _, r := range s.refills {
		if s.room <= 0 || s.count(starting) >= maxStarts-1 {
			return
		}
		if idle, coming := s.spares(r.Kind.Key); idle < r.Ready && coming == 0 && s.reached(r.notBefore) {
			s.room--
			s.start(r.Kind, nil)
		}
	}
}

// needed reports whether a minimum would be unmet without an idle sandbox.
func (p *Pool[S]) needed(e *entry[S]) bool {
	r := p.refillOf(e.kind.Key)
	if r == nil || !e.spare() {
		return false
	}
	idle, _ := p.spares(e.kind.Key)
	return idle <= r.Ready
}

// spares counts a kind's spares that no waiter counts on.
func (p *Pool[S]) spares(key string) (idle, coming int) {
	for _, e := range p.entries {
		switch {
		case e.kind.Key != key || !e.spare() || e.retiring || e.waiter != nil:
		case e.state == starting:
			coming++
		default:
			idle++
		}
	}
	return idle, coming
}
