package slots

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/sandq/sandq/api"
)

// maxWaitBeyondSlots is how long a job waits if the last free slot went while its ticket was on the way.
const maxWaitBeyondSlots = 200 * time.Millisecond

// ErrNoSlotSoon means that the job should go back, since another worker may be free.
var ErrNoSlotSoon = errors.New("no slot became free for the job")

// Reservation is one job's place on the worker, from its ticket to its published result.
type Reservation struct {
	scheduler       *Scheduler
	high, inSession bool
	// beyondSlots says that no slot was free when the job came.
	beyondSlots bool

	// The scheduler's lock guards these.
	slots    int
	memoryMB int64
	granted  bool
	grant    chan struct{}
}

// InSession reports whether the job is a session's.
func (r *Reservation) InSession() bool { return r.inSession }

// Acquire waits for the job's slots and memory. A job that is larger than the whole worker gets all of it.
func (r *Reservation) Acquire(ctx context.Context, limits api.Limits) error {
	s := r.scheduler
	s.update(func() {
		s.withdraw(r)
		r.slots = min(int(math.Ceil(limits.CPUs)), s.slots)
		r.memoryMB = min(limits.MemoryMB, s.memoryMB)
		r.grant = make(chan struct{})
		s.enqueue(r)
	})
	var overdue <-chan time.Time
	if r.beyondSlots {
		overdue = time.After(maxWaitBeyondSlots)
	}
	select {
	case <-r.grant:
		return nil
	case <-overdue:
		r.Yield()
		return ErrNoSlotSoon
	case <-ctx.Done():
		r.Yield()
		return ctx.Err()
	}
}

// Granted reports whether the job has its slots and memory.
func (r *Reservation) Granted() bool {
	r.scheduler.mu.Lock()
	defer r.scheduler.mu.Unlock()
	return r.granted
}

// Waiting reports whether the job has asked for slots, and does not have them yet.
func (r *Reservation) Waiting() bool {
	r.scheduler.mu.Lock()
	defer r.scheduler.mu.Unlock()
	return slices.Contains(r.scheduler.waiting, r)
}

// Yield lets other jobs have all that this one holds or waits for.
func (r *Reservation) Yield() { r.scheduler.update(func() { r.scheduler.withdraw(r) }) }

// Close makes room for another job.
func (r *Reservation) Close() {
	s := r.scheduler
	s.update(func() {
		s.withdraw(r)
		if !r.inSession {
			s.reserved--
		}
	})
}
