// Package slots shares a worker's CPUs and memory among its jobs, and says when the
// worker should ask for another ticket.
package slots

import (
	"context"
	"slices"
	"sync"

	"github.com/sandq/sandq/internal/wakeup"
)

// Scheduler grants slots and memory strictly in order of arrival, with high jobs first.
//
// A worker holds no job that it could not start at once, apart from the first that
// turns out not to fit, and those that wait for a download.
type Scheduler struct {
	slots    int
	memoryMB int64

	mu           sync.Mutex
	usedSlots    int
	usedMemoryMB int64
	// reserved counts the reservations that are open, apart from those of sessions' jobs.
	reserved int
	// preparing will ask for slots soon, and waiting have asked.
	preparing, waiting []*Reservation
	pauses             int
	hasRoom            wakeup.Signal
}

// New returns the scheduler of an idle worker.
func New(slots int, memoryMB int64) *Scheduler {
	return &Scheduler{slots: slots, memoryMB: memoryMB, hasRoom: wakeup.New()}
}

// MaxJobs bounds the jobs that a worker holds, counting those that wait for a download,
// or for Redis or NATS to take their result.
func (s *Scheduler) MaxJobs() int { return 4*s.slots + 32 }

// Busy returns how many slots are in use.
func (s *Scheduler) Busy() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.usedSlots
}

// Pause leaves no room for tickets until resume is called.
func (s *Scheduler) Pause() (resume func()) {
	s.update(func() { s.pauses++ })
	return func() { s.update(func() { s.pauses-- }) }
}

// AwaitRoom returns how many tickets the worker wants, once it wants any, or 0 if ctx
// ends first. It is for one goroutine.
func (s *Scheduler) AwaitRoom(ctx context.Context) int {
	for {
		s.mu.Lock()
		room := s.room()
		s.mu.Unlock()
		if room > 0 {
			return room
		}
		select {
		case <-s.hasRoom:
		case <-ctx.Done():
			return 0
		}
	}
}

// Reserve returns the reservation of a new ticket, which needs a Close.
func (s *Scheduler) Reserve(high bool) *Reservation {
	r := &Reservation{scheduler: s, high: high}
	s.update(func() {
		r.beyondSlots = !s.hasFreeSlot() && !s.onlySessionsWait()
		s.reserved++
		s.preparing = append(s.preparing, r)
	})
	return r
}

// ReserveInSession is Reserve for a session's job. No other worker could run that, so it waits
// for slots however long that takes.
func (s *Scheduler) ReserveInSession() *Reservation {
	return &Reservation{scheduler: s, inSession: true}
}

// room is 1 at most, since any one job may need every slot.
func (s *Scheduler) room() int {
	if s.pauses == 0 && s.reserved < s.MaxJobs() && (s.hasFreeSlot() || s.onlySessionsWait()) {
		return 1
	}
	return 0
}

func (s *Scheduler) hasFreeSlot() bool {
	return s.usedSlots+len(s.preparing) < s.slots && len(s.waiting) == 0
}

// onlySessionsWait lets one other job wait with them, since busy sessions would otherwise starve all others.
func (s *Scheduler) onlySessionsWait() bool {
	return len(s.preparing) == 0 && len(s.waiting) > 0 && !slices.ContainsFunc(s.waiting, func(r *Reservation) bool { return !r.inSession })
}

// update makes a change under the lock, and then grants all that fits.
func (s *Scheduler) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	for len(s.waiting) > 0 && s.fits(s.waiting[0]) {
		s.grantNext()
	}
	if s.room() > 0 {
		s.hasRoom.Raise()
	}
}

func (s *Scheduler) fits(r *Reservation) bool {
	return s.usedSlots+r.slots <= s.slots && s.usedMemoryMB+r.memoryMB <= s.memoryMB
}

func (s *Scheduler) grantNext() {
	next := s.waiting[0]
	s.waiting = s.waiting[1:]
	s.usedSlots += next.slots
	s.usedMemoryMB += next.memoryMB
	next.granted = true
	close(next.grant)
}

// enqueue puts a high job behind the other high ones, and any other job last.
func (s *Scheduler) enqueue(r *Reservation) {
	place := slices.IndexFunc(s.waiting, func(other *Reservation) bool { return r.high && !other.high })
	if place < 0 {
		place = len(s.waiting)
	}
	s.waiting = slices.Insert(s.waiting, place, r)
}

// withdraw takes back all that a reservation holds or waits for.
func (s *Scheduler) withdraw(r *Reservation) {
	if r.granted {
		s.usedSlots -= r.slots
		s.usedMemoryMB -= r.memoryMB
		r.granted = false
	}
	same := func(other *Reservation) bool { return other == r }
	s.preparing = slices.DeleteFunc(s.preparing, same)
	s.waiting = slices.DeleteFunc(s.waiting, same)
}
