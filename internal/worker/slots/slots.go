// Package slots shares a worker's CPUs and memory among its jobs, and says when the
// worker should ask for another ticket.
package slots

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/share"
	"github.com/sandq/sandq/internal/wakeup"
)

// Scheduler grants slots and memory to the tenant that has had the least slot time, and to its jobs in
// order of arrival, with high jobs first. No job passes the one that is next, so a large job never starves.
//
// A worker holds no job that it could not start at once, apart from the first that
// turns out not to fit, and those that wait for a download.
type Scheduler struct {
	slots    int
	memoryMB int64

	mu           sync.Mutex
	usedSlots    int
	usedMemoryMB int64
	// sessionMemoryMB is what sessions use, which includes their jobs.
	sessionMemoryMB int64
	fairness        fairness
	// retry, unless nil, looks again at a job for which the last slot was not free.
	retry *time.Timer
	// reserved counts the reservations that are open, apart from those of sessions' jobs.
	reserved int
	// preparing will ask for slots soon, and waiting have asked.
	preparing, waiting []*Reservation
	pauses             int
	hasRoom            wakeup.Signal
	// downloads counts the jobs that wait for their inputs.
	downloads *share.Limiter
}

// New returns the scheduler of an idle worker.
func New(slots int, memoryMB int64) *Scheduler {
	s := &Scheduler{slots: slots, memoryMB: memoryMB, hasRoom: wakeup.New(), fairness: fairness{slots: slots, accounts: map[string]*account{}}}
	s.downloads = share.NewLimiter(int64(s.MaxJobs()/4), share.Ratio)
	return s
}

// MaxJobs bounds the jobs that a worker holds, counting those that wait for a download,
// or for the store or Redis to take their result.
func (s *Scheduler) MaxJobs() int { return 4*s.slots + 32 }

// Busy returns how many slots are in use.
func (s *Scheduler) Busy() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.usedSlots
}

// Free returns the slots and memory that a new job could have at once.
func (s *Scheduler) Free() (slots int, memoryMB int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.room() == 0 || !s.hasFreeSlot() {
		return 0, 0
	}
	return s.slots - s.usedSlots - len(s.preparing), s.memoryMB - s.usedMemoryMB - s.sessionMemoryMB
}

// SetSessionMemory keeps what sessions use from new jobs. It returns the memory that is promised to running jobs.
func (s *Scheduler) SetSessionMemory(usedMB int64) (promisedMB int64) {
	s.update(func() { s.sessionMemoryMB, promisedMB = usedMB, s.usedMemoryMB })
	return promisedMB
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
func (s *Scheduler) Reserve(ticket queue.Ticket) *Reservation {
	r := &Reservation{scheduler: s, tenant: ticket.Ref.Tenant, weight: cmp.Or(ticket.Weight, 1), high: ticket.High}
	s.update(func() {
		r.beyondSlots = !s.hasFreeSlot() && !s.onlySessionsWait()
		s.reserved++
		s.preparing = append(s.preparing, r)
	})
	return r
}

// ReserveInSession is Reserve for a session's job. No other worker could run that, so it waits
// for slots however long that takes.
func (s *Scheduler) ReserveInSession(ticket queue.Ticket) *Reservation {
	return &Reservation{scheduler: s, tenant: ticket.Ref.Tenant, weight: cmp.Or(ticket.Weight, 1), inSession: true}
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
	for granted := true; granted && len(s.waiting) > 0; {
		granted = s.grantNext(time.Now())
	}
	if s.room() > 0 {
		s.hasRoom.Raise()
	}
}

// fits lets a job have memory that sessions use if no other job has any. Sessions then give way as it grows.
func (s *Scheduler) fits(r *Reservation) bool {
	hasMemory := r.inSession || s.usedMemoryMB == 0 || s.usedMemoryMB+r.memoryMB <= s.memoryMB-s.sessionMemoryMB
	return hasMemory && s.usedSlots+r.slots <= s.slots
}

// grantNext reports whether the job that is next has got its slots.
func (s *Scheduler) grantNext(now time.Time) bool {
	next := slices.MinFunc(s.waiting, func(a, b *Reservation) int { return cmp.Compare(s.fairness.rank(a, now), s.fairness.rank(b, now)) })
	if !s.fits(next) {
		return false
	}
	if s.usedSlots+next.slots == s.slots {
		if wait := s.fairness.keepLastSlot(next, now); wait > 0 {
			s.retryAfter(wait)
			return false
		}
	}
	s.stopWaiting(next, now)
	s.fairness.beginRun(next, now)
	s.usedSlots += next.slots
	s.usedMemoryMB += next.memoryMB
	next.grantedAt = now
	close(next.grant)
	return true
}

func (s *Scheduler) retryAfter(wait time.Duration) {
	if s.retry == nil {
		s.retry = time.AfterFunc(wait, func() { s.update(func() {}) })
	}
	s.retry.Reset(wait)
}

func (s *Scheduler) enqueue(r *Reservation) {
	s.fairness.beginWait(r, time.Now())
	s.waiting = append(s.waiting, r)
}

func (s *Scheduler) stopWaiting(r *Reservation, now time.Time) {
	if place := slices.Index(s.waiting, r); place >= 0 {
		s.waiting = slices.Delete(s.waiting, place, place+1)
		s.fairness.endWait(r, now)
	}
}

// withdraw takes back all that a reservation holds or waits for.
func (s *Scheduler) withdraw(r *Reservation) {
	now := time.Now()
	if !r.grantedAt.IsZero() {
		took := now.Sub(r.grantedAt)
		s.fairness.endRun(r, took, now)
		s.usedSlots -= r.slots
		s.usedMemoryMB -= r.memoryMB
		r.slotTime += took * time.Duration(r.slots)
		r.grantedAt = time.Time{}
	}
	s.preparing = slices.DeleteFunc(s.preparing, func(other *Reservation) bool { return other == r })
	s.stopWaiting(r, now)
}
