//go:build linux

package imagecache

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/telemetry"
)

const (
	evictTimeout = 10 * time.Minute
	evictRetry   = 5 * time.Second
	// maxImageIdle is how long an image that nothing uses stays, however much room there is.
	maxImageIdle = 7 * 24 * time.Hour
)

// Evict runs until ctx ends. It removes images, one at a time, whenever they take too much disk or have long been idle.
func (c *Cache) Evict(ctx context.Context) {
	trouble := telemetry.Trouble{Log: c.cfg.Log, What: "evict an image"}
	for ctx.Err() == nil {
		victim, lastUse, kinds := c.victim(time.Now())
		if victim == nil {
			select {
			case <-c.overfull:
			case <-time.After(time.Hour):
			case <-ctx.Done():
			}
			continue
		}
		err := c.evictOne(ctx, victim, lastUse, kinds)
		if ctx.Err() == nil {
			trouble.Note(err)
		}
		if err != nil {
			retry.Sleep(ctx, evictRetry)
		}
	}
}

// victim returns the least recently used image that may go, if any must. The
// last that a job brought stays, or one that is larger than the budget would be
// fetched anew for every job.
func (c *Cache) victim(now time.Time) (oldest *entry, lastUse uint64, kinds []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var newest *entry
	for _, e := range c.byID {
		if e.footprint == nil || e.templates > 0 {
			continue
		}
		if newest == nil || e.lastUse > newest.lastUse {
			newest = e
		}
		if e.holders == 0 && e.load == nil && (oldest == nil || e.lastUse < oldest.lastUse) {
			oldest = e
		}
	}
	if oldest == nil || now.Sub(oldest.usedAt) < maxImageIdle && (c.bytes <= c.budget || oldest == newest) {
		return nil, 0, nil
	}
	return oldest, oldest.lastUse, slices.Collect(maps.Keys(oldest.kinds))
}

// evictOne spares an image that is used again while its sandboxes are retired. A job
// that comes after that waits for the removal, and then loads it anew.
func (c *Cache) evictOne(ctx context.Context, e *entry, lastUse uint64, kinds []string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, evictTimeout)
	defer cancel()
	for _, kind := range kinds {
		if err == nil {
			err = c.cfg.RetireSandboxes(ctx, kind)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && e.lastUse == lastUse {
		err = c.remove(ctx, e)
	}
	if err != nil && e.footprint != nil {
		c.touch(e.id) // so that the next eviction tries another image
	}
	return err
}

// remove needs the lock, and lets go of it meanwhile.
func (c *Cache) remove(ctx context.Context, e *entry) error {
	e.image, e.removal = nil, make(chan struct{})
	c.mu.Unlock()
	err := c.cfg.Store.RemoveImage(ctx, e.id)
	c.mu.Lock()
	close(e.removal)
	e.removal = nil
	if err == nil {
		before := c.bytes
		e.footprint = nil
		clear(e.kinds)
		c.recount()
		c.cfg.Log.Info("evicted an image", "id", e.id, "freed_mb", (before-c.bytes)>>20, "used_mb", c.bytes>>20)
	}
	c.tidy(e)
	return err
}

func (c *Cache) recount() {
	parts := runner.Footprint{}
	for _, e := range c.byID {
		maps.Copy(parts, e.footprint)
	}
	c.bytes = 0
	for _, bytes := range parts {
		c.bytes += bytes
	}
}

// DiskUsed returns the bytes that images take.
func (c *Cache) DiskUsed() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes
}
