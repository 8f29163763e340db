//go:build linux

package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
)

// errCrowded turns a job away, so that those who wait for images never take all
// the worker's seats from those whose images are here.
var errCrowded = errors.New("too many jobs wait for images")

// images loads each image once, however many jobs wait for it, and keeps it for
// as long as the budget allows.
type images struct {
	runner *machine.Machine
	blobs  blobs.Store
	pool   *pool
	log    *slog.Logger
	// budget is in bytes.
	budget     int64
	maxWaiting int

	ctx   context.Context
	stop  context.CancelFunc
	turns chan struct{}
	// loaded hears of each image that becomes usable, and overfull of a reason to evict.
	loaded, overfull signal
	all              sync.WaitGroup

	mu   sync.Mutex
	byID map[string]*cached
	// bytes counts each shared part once.
	bytes int64
	// uses numbers what happens, for an order that has no ties.
	uses           uint64
	waiting, loads int
}

// cached is an image that is on disk, or wanted. The lock of images guards it.
type cached struct {
	id string
	// footprint is set while it is on disk, and image once this process can use it.
	footprint runner.Footprint
	image     *runner.Image
	load      *load
	// removal is closed when the removal that is under way has ended.
	removal chan struct{}

	// holders use the image or wait for it. Of those, templates keep it warm.
	holders, templates int
	lastUse            uint64
	usedAt             time.Time
	// kinds has the pool's keys for its sandboxes.
	kinds map[string]bool
}

// signal wakes one loop, and never blocks.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func newImages(w *Worker, stored []runner.StoredImage, freeBytes int64) *images {
	m := &images{
		runner: w.runner, blobs: w.backend.Blobs, pool: w.pool, log: w.log,
		maxWaiting: w.capacity.maxSeats() / 2,
		turns:      make(chan struct{}, maxLoads), loaded: make(signal, 1), overfull: make(signal, 1), byID: map[string]*cached{},
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	for _, s := range stored {
		m.use(s.ID).footprint = s.Footprint
	}
	m.recount()
	m.budget = cmp.Or(w.cfg.ImageCacheMB<<20, (freeBytes+m.bytes)/2)
	return m
}

// hold returns an image, which is not evicted until release is called. If it must
// wait, it first calls beforeWait. A load that has begun goes on if ctx ends.
func (m *images) hold(ctx context.Context, pinned image.Pinned, beforeWait func()) (_ *runner.Image, release func(), err error) {
	id := runner.ImageID(pinned.Key())
	m.mu.Lock()
	if m.crowded(m.byID[id]) {
		m.mu.Unlock()
		return nil, nil, errCrowded
	}
	c := m.use(id)
	c.holders++
	release = sync.OnceFunc(func() { m.release(c) })
	if here := c.image; here != nil {
		m.mu.Unlock()
		return here, release, nil
	}
	l := m.start(c, pinned)
	m.waiting++
	m.mu.Unlock()

	beforeWait()
	select {
	case <-l.done:
		err = l.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	m.mu.Lock()
	m.waiting--
	m.mu.Unlock()
	if err != nil {
		release()
		return nil, nil, err
	}
	return l.image, release, nil
}

// crowded lets in, even so, a job whose image is on disk or can be fetched at once.
func (m *images) crowded(c *cached) bool {
	if m.waiting < m.maxWaiting || c != nil && c.footprint != nil {
		return false
	}
	return m.loads >= maxLoads || c != nil && c.load != nil
}

// holdWarm is hold for a template. It never waits, and returns nil until the image is here.
func (m *images) holdWarm(pinned image.Pinned) (_ *runner.Image, release func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.use(runner.ImageID(pinned.Key()))
	c.holders, c.templates = c.holders+1, c.templates+1
	if c.image == nil {
		m.start(c, pinned)
	}
	return c.image, func() {
		m.mu.Lock()
		c.templates--
		m.mu.Unlock()
		m.release(c)
	}
}

// use finds or adds an image's record, and makes it the most recent.
func (m *images) use(id string) *cached {
	c := m.byID[id]
	if c == nil {
		c = &cached{id: id, kinds: map[string]bool{}}
		m.byID[id] = c
	}
	m.uses++
	c.lastUse, c.usedAt = m.uses, time.Now()
	return c
}

func (m *images) release(c *cached) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.use(c.id).holders--
	m.settle(c)
}

// settle forgets an image that is neither here nor wanted, and asks for room if it is short.
func (m *images) settle(c *cached) {
	if c.holders == 0 && c.footprint == nil && c.load == nil && c.removal == nil {
		delete(m.byID, c.id)
	}
	if m.bytes > m.budget {
		m.overfull.raise()
	}
}

// noteKind records that the pool may have sandboxes of an image that is held.
func (m *images) noteKind(pinned image.Pinned, key string) {
	id := runner.ImageID(pinned.Key())
	m.mu.Lock()
	defer m.mu.Unlock()
	m.byID[id].kinds[key] = true
}

func (m *images) close() {
	m.stop()
	m.all.Wait()
}
