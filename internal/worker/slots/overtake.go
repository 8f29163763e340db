package slots

import (
	"context"
	"slices"
)

// maxOvertakes is how many high jobs in a row may pass the prefetched ones.
const maxOvertakes = 8

// WantsHigh reports whether the worker, though it may have no room, wants a high job to put
// before a prefetched one.
func (s *Scheduler) WantsHigh() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.canOvertake()
}

// AwaitWantsHigh returns false only if ctx ends first. It is for one goroutine.
func (s *Scheduler) AwaitWantsHigh(ctx context.Context) bool {
	for !s.WantsHigh() {
		select {
		case <-s.wantHigh:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (s *Scheduler) canOvertake() bool {
	prefetched, high := 0, 0
	for _, list := range [][]*Reservation{s.preparing, s.waiting} {
		for _, r := range list {
			if r.Prefetched() {
				prefetched++
			} else if r.high {
				high++
			}
		}
	}
	return high < prefetched && s.overtakes+high < maxOvertakes && s.pauses == 0 && s.reserved < s.MaxJobs()
}

// mustLetHighPass keeps a prefetched job from getting a slot just before a high one asks for it.
func (s *Scheduler) mustLetHighPass(r *Reservation) bool {
	return r.Prefetched() && s.overtakes < maxOvertakes && slices.ContainsFunc(s.preparing, func(other *Reservation) bool { return other.high })
}
