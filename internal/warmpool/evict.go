package warmpool

import "slices"

// evictionsPerSandbox is how many evictions the pool remembers for each sandbox that its cap allows.
const evictionsPerSandbox = 8

// eviction records whose sandbox was evicted.
type eviction struct {
	key, tenant string
	idleEvent   uint64
}

// evict destroys an idle sandbox to make room for w, if there is one.
func (s *pass[S]) evict(w *waiter[S]) {
	victim := s.victim(w)
	if victim == nil {
		return
	}
	s.destroy(victim)
	s.reached(s.now.Add(destroyGrace))
	if !victim.spare() {
		forgotten := max(0, len(s.evictions)+1-evictionsPerSandbox*s.config.Cap)
		s.evictions = append(s.evictions[forgotten:], eviction{victim.kind.Key, victim.tenant, victim.idleEvent})
	} else if r := s.refillOf(victim.kind.Key); r != nil {
		r.pause(evictionPause)
	}
}

// victim returns the sandbox that has been idle longest, with one exception. If even
// that one has been used since the sandbox that w's tenant lost to an eviction, more
// sandboxes are in use than fit. If they are used in rotation, the one idle longest is
// needed next, so the least used is evicted instead and the others stay warm.
func (s *pass[S]) victim(w *waiter[S]) *entry[S] {
	var oldest, leastUsed *entry[S]
	for _, e := range s.entries {
		if e.state != ready {
			continue
		}
		if oldest == nil || e.idleEvent < oldest.idleEvent {
			oldest = e
		}
		if leastUsed == nil || e.jobs < leastUsed.jobs || e.jobs == leastUsed.jobs && e.idleEvent > leastUsed.idleEvent {
			leastUsed = e
		}
	}
	for _, past := range slices.Backward(s.evictions) {
		if past.key == w.kind.Key && past.tenant == w.tenant {
			if oldest != nil && oldest.idleEvent > past.idleEvent && !s.tenantHasSandbox(w) {
				return leastUsed
			}
			break
		}
	}
	return oldest
}

// tenantHasSandbox reports whether w's tenant has a sandbox of its kind.
func (s *pass[S]) tenantHasSandbox(w *waiter[S]) bool {
	return slices.ContainsFunc(s.entries, func(e *entry[S]) bool { return !e.spare() && e.suits(w) })
}
