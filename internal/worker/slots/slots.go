// Package slots shares a worker's CPUs and memory among its jobs, and says when the
// worker should ask for another ticket.
package slots

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/share"
	"github.com/sandq/sandq/internal/wakeup"
)

// recentTime is how long a tenant counts as having jobs here after its last.
const recentTime = time.Second

// Scheduler grants slots and memory to jobs in order of arrival, with high jobs first. No job passes the
// one that is next, so a large job never starves. The jobs of sessions take neither.
//
// A worker holds no job that it could not start at once, apart from the first that
// turns out not to fit, and those that wait for a download.
type Scheduler struct {
	slots    int
	memoryMB int64

	mu           sync.Mutex
	usedSlots    int
	usedMemoryMB int64
	// jobsByWidth counts the running jobs by the number of their slots.
	jobsByWidth map[int]int
	// sessionMemoryMB is what sessions use, which includes their jobs.
	sessionMemoryMB int64
	// withheld is the slots that are left free for sessions.
	withheld int
	// tenants has those that have lately had a job here.
	tenants map[string]*tenant
	// reserved counts the reservations that are open, apart from those of sessions' jobs.
	reserved int
	// preparing will ask for slots soon, and waiting have asked.
	preparing, waiting []*Reservation
	pauses             int
	hasRoom            wakeup.Signal
	// downloads counts the jobs that wait for their inputs.
	downloads *share.Limiter
}

type tenant struct {
	weight float64
	// jobs counts its open reservations, and lastClosed is when one was last closed.
	jobs       int
	lastClosed time.Time
}

// New returns the scheduler of an idle worker.
func New(slots int, memoryMB int64) *Scheduler {
	s := &Scheduler{slots: slots, memoryMB: memoryMB, hasRoom: wakeup.New(), tenants: map[string]*tenant{}, jobsByWidth: map[int]int{}}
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
	return s.slots - s.withheld - s.usedSlots - len(s.preparing), s.memoryMB - s.usedMemoryMB - s.sessionMemoryMB
}

// SetSessionMemory keeps what sessions use from new jobs. It returns the memory that is promised to running jobs.
func (s *Scheduler) SetSessionMemory(usedMB int64) (promisedMB int64) {
	s.update(func() { s.sessionMemoryMB, promisedMB = usedMB, s.usedMemoryMB })
	return promisedMB
}

// Withhold keeps some slots from new jobs, so that sessions have those CPUs.
func (s *Scheduler) Withhold(slots int) { s.update(func() { s.withheld = slots }) }

// Demand returns the weights of the tenants that have lately had jobs here, and how many slots are in use.
func (s *Scheduler) Demand() (weights map[string]float64, busySlots int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgetTenants()
	weights = make(map[string]float64, len(s.tenants))
	for name, t := range s.tenants {
		weights[name] = t.weight
	}
	return weights, s.usedSlots
}

// Widest returns the most slots that any running job has, and at least 1.
func (s *Scheduler) Widest() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	widest := 1
	for slots, jobs := range s.jobsByWidth {
		if jobs > 0 {
			widest = max(widest, slots)
		}
	}
	return widest
}

func (s *Scheduler) forgetTenants() {
	maps.DeleteFunc(s.tenants, func(_ string, t *tenant) bool { return t.jobs == 0 && time.Since(t.lastClosed) > recentTime })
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
	r := &Reservation{scheduler: s, tenant: ticket.Ref.Tenant, high: ticket.High}
	s.update(func() {
		r.beyondSlots = !s.hasFreeSlot()
		s.reserved++
		s.preparing = append(s.preparing, r)
		if s.tenants[r.tenant] == nil {
			s.forgetTenants()
			s.tenants[r.tenant] = new(tenant)
		}
		s.tenants[r.tenant].weight = cmp.Or(ticket.Weight, 1)
		s.tenants[r.tenant].jobs++
	})
	return r
}

// ReserveInSession is Reserve for a session's job, which never waits for a slot.
func (s *Scheduler) ReserveInSession() *Reservation {
	return &Reservation{scheduler: s, inSession: true}
}

// room is 1 at most, since any one job may need every slot.
func (s *Scheduler) room() int {
	if s.pauses == 0 && s.reserved < s.MaxJobs() && s.hasFreeSlot() {
		return 1
	}
	return 0
}

func (s *Scheduler) hasFreeSlot() bool {
	return s.usedSlots+len(s.preparing) < s.slots-s.withheld && len(s.waiting) == 0
}

// update makes a change under the lock, and then grants all that fits.
func (s *Scheduler) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	for len(s.waiting) > 0 && s.fits(s.waiting[0]) {
		s.grant(s.waiting[0])
		s.waiting = slices.Delete(s.waiting, 0, 1)
	}
	if s.room() > 0 {
		s.hasRoom.Raise()
	}
}

// fits lets a job that would be alone have memory and slots that sessions use. They then give way to it.
func (s *Scheduler) fits(r *Reservation) bool {
	if s.usedSlots == 0 {
		return s.withheld < s.slots
	}
	return s.usedMemoryMB+r.memoryMB <= s.memoryMB-s.sessionMemoryMB && s.usedSlots+r.slots <= s.slots-s.withheld
}

func (s *Scheduler) grant(r *Reservation) {
	s.usedSlots += r.slots
	s.jobsByWidth[r.slots]++
	s.usedMemoryMB += r.memoryMB
	r.grantedAt = time.Now()
	close(r.grant)
}

func (s *Scheduler) enqueue(r *Reservation) {
	place := len(s.waiting)
	for r.high && place > 0 && !s.waiting[place-1].high {
		place--
	}
	s.waiting = slices.Insert(s.waiting, place, r)
}

// withdraw takes back all that a reservation holds or waits for.
func (s *Scheduler) withdraw(r *Reservation) {
	if !r.grantedAt.IsZero() {
		s.usedSlots -= r.slots
		s.jobsByWidth[r.slots]--
		s.usedMemoryMB -= r.memoryMB
		r.slotTime += time.Since(r.grantedAt) * time.Duration(r.slots)
		r.grantedAt = time.Time{}
	}
	isIt := func(other *Reservation) bool { return other == r }
	s.preparing = slices.DeleteFunc(s.preparing, isIt)
	s.waiting = slices.DeleteFunc(s.waiting, isIt)
}
