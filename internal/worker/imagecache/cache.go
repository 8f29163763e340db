//go:build linux

// Package imagecache keeps images on a worker's disk. It loads each one once, however many
// jobs wait for it, and evicts those that nothing uses when they take too much room.
package imagecache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/share"
	"github.com/sandq/sandq/internal/wakeup"
)

// ErrCrowded turns a job away, so that jobs which wait for images never keep the worker
// from taking those whose images are here.
var ErrCrowded = errors.New("too many of the tenant's jobs wait for images")

// Store is where images are unpacked.
type Store interface {
	StoredImages(context.Context) ([]runner.StoredImage, error)
	LoadImage(context.Context, runner.ImageSource) (*runner.Image, error)
	RemoveImage(ctx context.Context, id string) error
}

// Config is what a cache uses.
type Config struct {
	Store Store
	// OpenBlob reads an image's archive, or the layer of its setup.
	OpenBlob func(ctx context.Context, digest string) (io.ReadCloser, error)
	// RetireSandboxes destroys the pool's sandboxes of one kind.
	RetireSandboxes func(ctx context.Context, kind string) error
	Log             *slog.Logger
	// BudgetBytes is the disk that images may take. With 0 it is half of what they and FreeBytes come to.
	BudgetBytes, FreeBytes int64
	// MaxWaiting is how many jobs may wait for images. Each tenant has a share of that.
	MaxWaiting int
}

// Cache is safe for concurrent use.
type Cache struct {
	cfg    Config
	budget int64

	// ctx ends with Close, and loaders has the loads that are under way.
	ctx     context.Context
	stop    context.CancelFunc
	loaders sync.WaitGroup
	// fetches counts the images that are being fetched, by the tenant that they are fetched for.
	fetches          *share.Limiter
	loaded, overfull wakeup.Signal

	mu   sync.Mutex
	byID map[string]*entry
	// bytes counts each shared part once.
	bytes int64
	// uses numbers what happens, for an order that has no ties.
	uses uint64
	// waiting counts the jobs that wait for images, by tenant.
	waiting map[string]int64
}

// entry is an image that is on disk, or wanted. The cache's lock guards it.
type entry struct {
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

// Open returns a cache of the images that the store has. It needs a Close.
func Open(ctx context.Context, cfg Config) (*Cache, error) {
	stored, err := cfg.Store.StoredImages(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the cached images: %w", err)
	}
	const fetchRatio = maxFetches // a tenant may have that many fetches for each one that is left to others
	c := &Cache{
		cfg: cfg, fetches: share.NewLimiter(maxFetches+1, fetchRatio), waiting: map[string]int64{},
		loaded: wakeup.New(), overfull: wakeup.New(), byID: map[string]*entry{},
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	for _, s := range stored {
		c.touch(s.ID).footprint = s.Footprint
	}
	c.recount()
	c.budget = cmp.Or(cfg.BudgetBytes, (cfg.FreeBytes+c.bytes)/2)
	return c, nil
}

// Loaded gets a value whenever an image becomes usable. It is for one receiver.
func (c *Cache) Loaded() <-chan struct{} { return c.loaded }

// Hold returns an image, which is not evicted until release is called. If it must
// wait, it first calls beforeWait. A load that has begun goes on if ctx ends.
func (c *Cache) Hold(ctx context.Context, tenant string, pinned image.Pinned, beforeWait func()) (_ *runner.Image, release func(), err error) {
	id := runner.ImageID(pinned.Key())
	c.mu.Lock()
	if c.crowded(tenant, c.byID[id]) {
		c.mu.Unlock()
		return nil, nil, ErrCrowded
	}
	e := c.touch(id)
	e.holders++
	release = sync.OnceFunc(func() { c.release(e) })
	if here := e.image; here != nil {
		c.mu.Unlock()
		return here, release, nil
	}
	l := c.startLoad(e, tenant, pinned)
	c.waiting[tenant]++
	c.mu.Unlock()

	beforeWait()
	select {
	case <-l.done:
		err = l.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	c.mu.Lock()
	c.waiting[tenant]--
	c.mu.Unlock()
	if err != nil {
		release()
		return nil, nil, err
	}
	return l.image, release, nil
}

// crowded reports whether a job that needs the image must be turned away. One whose image
// is on disk, or can be fetched at once, never is.
func (c *Cache) crowded(tenant string, e *entry) bool {
	if e != nil && e.footprint != nil {
		return false
	}
	free := int64(c.cfg.MaxWaiting)
	for _, jobs := range c.waiting {
		free -= jobs
	}
	if c.waiting[tenant] < share.Ratio*free {
		return false
	}
	if e != nil && e.load != nil {
		return true
	}
	release := c.fetches.TryAcquire(tenant, 1)
	if release != nil {
		release()
	}
	return release == nil
}

// HoldWarm is Hold for a template. It never waits, and returns nil until the image is here.
func (c *Cache) HoldWarm(pinned image.Pinned) (_ *runner.Image, release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.touch(runner.ImageID(pinned.Key()))
	e.holders++
	e.templates++
	if e.image == nil {
		c.startLoad(e, queue.ImageTenant, pinned)
	}
	return e.image, func() {
		c.mu.Lock()
		e.templates--
		c.mu.Unlock()
		c.release(e)
	}
}

// touch finds or adds an image's record, and makes it the most recent.
func (c *Cache) touch(id string) *entry {
	e := c.byID[id]
	if e == nil {
		e = &entry{id: id, kinds: map[string]bool{}}
		c.byID[id] = e
	}
	c.uses++
	e.lastUse, e.usedAt = c.uses, time.Now()
	return e
}

func (c *Cache) release(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.touch(e.id).holders--
	c.tidy(e)
}

// tidy forgets an image that is neither here nor wanted, and asks for an eviction if one is due.
func (c *Cache) tidy(e *entry) {
	if e.holders == 0 && e.footprint == nil && e.load == nil && e.removal == nil {
		delete(c.byID, e.id)
	}
	if c.bytes > c.budget {
		c.overfull.Raise()
	}
}

// NoteKind records that the pool may have sandboxes of an image that is held.
func (c *Cache) NoteKind(pinned image.Pinned, key string) {
	id := runner.ImageID(pinned.Key())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byID[id].kinds[key] = true
}

// Close ends the loads that are under way.
func (c *Cache) Close() {
	c.stop()
	c.loaders.Wait()
}
