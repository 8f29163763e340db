package slots

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/sandq/sandq/api"
)

const (
	// maxWaitBeyondSlots is how long a job waits if the last free slot went while its ticket was on the way.
	maxWaitBeyondSlots = 200 * time.Millisecond
	// moveInterval is how often a job that waits for slots asks whether another worker has them. A worker
	// takes no ticket for that long after it has given such a job back, or it might get the same one.
	moveInterval = 250 * time.Millisecond
	// MaxDownloadWait is how long a job keeps its slot empty while it waits for its turn to download.
	MaxDownloadWait = 250 * time.Millisecond
)

var (
	// ErrNoSlotSoon means that the job should go back, since another worker may be free.
	ErrNoSlotSoon = errors.New("no slot became free for the job")
	// ErrTooManyDownloads turns a job away, so that one tenant's slow downloads never fill the worker.
	ErrTooManyDownloads = errors.New("too many of the tenant's jobs wait for their inputs")
)

// ShouldMove reports whether a job that has waited for these slots and this memory should go to another worker.
type ShouldMove func(slots int, memoryMB int64, waited time.Duration) bool

// Reservation is one job's place on the worker, from its ticket to its published result.
type Reservation struct {
	scheduler       *Scheduler
	tenant          string
	high, inSession bool
	// endDownload is nil unless the job counts among those that download.
	endDownload func()
	// beyondSlots says that no slot was free when the job came.
	beyondSlots bool

	// The scheduler's lock guards these.
	slots    int
	memoryMB int64
	// grantedAt is zero unless the job has its slots. slotTime is how long it has had them before.
	grantedAt time.Time
	slotTime  time.Duration
	grant     chan struct{}
}

// InSession reports whether the job is a session's.
func (r *Reservation) InSession() bool { return r.inSession }

// BeginDownload lets other jobs have this one's slot while it waits for its inputs. It is safe to repeat.
func (r *Reservation) BeginDownload(ctx context.Context) (err error) {
	if r.endDownload == nil && !r.inSession {
		turn, cancel := context.WithTimeout(ctx, MaxDownloadWait)
		defer cancel()
		if r.endDownload, err = r.scheduler.downloads.Acquire(turn, r.tenant, 1); err != nil {
			return cmp.Or(ctx.Err(), ErrTooManyDownloads)
		}
	}
	r.Yield()
	return nil
}

// EndDownload is called once the job has all its inputs, or has failed to get them.
func (r *Reservation) EndDownload() {
	if r.endDownload != nil {
		r.endDownload()
		r.endDownload = nil
	}
}

// Acquire waits for the job's slots and memory. A job that is larger than the whole worker gets all of it.
// A session's job gets none, at once.
func (r *Reservation) Acquire(ctx context.Context, limits api.Limits, shouldMove ShouldMove) error {
	s, began := r.scheduler, time.Now()
	if r.inSession {
		s.update(func() { r.grantedAt = began })
		return nil
	}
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
	for {
		select {
		case <-r.grant:
			return nil
		case <-overdue:
			r.Yield()
			return ErrNoSlotSoon
		case <-ctx.Done():
			r.Yield()
			return ctx.Err()
		case <-time.After(moveInterval):
		}
		if shouldMove(r.slots, r.memoryMB, time.Since(began)) && !r.Granted() {
			time.AfterFunc(moveInterval, s.Pause())
			r.Yield()
			return ErrNoSlotSoon
		}
	}
}

// Count returns how many slots the job has asked for.
func (r *Reservation) Count() int {
	r.scheduler.mu.Lock()
	defer r.scheduler.mu.Unlock()
	return r.slots
}

// SlotTime returns how long the job had its slots before it yielded them, times their number.
func (r *Reservation) SlotTime() time.Duration {
	r.scheduler.mu.Lock()
	defer r.scheduler.mu.Unlock()
	return r.slotTime
}

// Granted reports whether the job has its slots and memory.
func (r *Reservation) Granted() bool {
	r.scheduler.mu.Lock()
	defer r.scheduler.mu.Unlock()
	return !r.grantedAt.IsZero()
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
			s.tenants[r.tenant].jobs--
			s.tenants[r.tenant].lastClosed = time.Now()
		}
	})
}
