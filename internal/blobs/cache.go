//go:build unix

package blobs

import (
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/hostfs"
)

// Cache keeps blobs on a worker's disk. Above its budget it drops those that
// have been out of use for longest, and never one that is in use.
//
// Each tenant has copies of its own, or the speed of a job would tell that
// another tenant has the same content.
type Cache struct {
	store  Store
	dir    string
	budget int64

	mu      sync.Mutex
	entries map[string]*Cached
	bytes   int64
}

// Cached is a blob on disk.
type Cached struct {
	Path string
	Size int64

	cache    *Cache
	key      string
	users    int
	lastUsed time.Time
	// fetching has one slot, which whoever fetches the blob holds.
	fetching chan struct{}
	present  bool
}

// OpenCache adopts the blobs that dir holds, and removes anything else there.
func OpenCache(store Store, dir string, budget int64) (*Cache, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	c := &Cache{store: store, dir: dir, budget: budget, entries: map[string]*Cached{}}
	for _, file := range files {
		key := "sha256:" + file.Name()
		info, err := file.Info()
		if err != nil || api.ValidateDigest("", key) != nil {
			_ = os.Remove(filepath.Join(dir, file.Name())) // half a download
			continue
		}
		entry := c.entry(key)
		entry.Size, entry.lastUsed, entry.present = info.Size(), info.ModTime(), true
		c.bytes += entry.Size
	}
	c.trim()
	return c, nil
}

func cacheKey(tenant, digest string) string { return api.Digest([]byte(tenant + ":" + digest)) }

func (c *Cache) entry(key string) *Cached {
	if c.entries[key] == nil {
		c.entries[key] = &Cached{
			Path: filepath.Join(c.dir, strings.TrimPrefix(key, "sha256:")), cache: c, key: key, fetching: make(chan struct{}, 1),
		}
	}
	return c.entries[key]
}

// Has reports whether Get would return without a download.
func (c *Cache) Has(tenant, digest string) bool {
	key := cacheKey(tenant, digest)
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries[key] != nil && c.entries[key].present
}

// Get returns a blob, which stays until its Release. However many callers want
// it, it is downloaded once.
func (c *Cache) Get(ctx context.Context, tenant, digest string) (*Cached, error) {
	return c.GetAs(ctx, tenant, digest, func(ctx context.Context, store Store) (io.ReadCloser, error) {
		content, _, err := store.Open(ctx, tenant, digest)
		return content, err
	})
}

// Opener reads some content from the store.
type Opener func(context.Context, Store) (io.ReadCloser, error)

// GetAs is Get for content that is made from blobs. Its name always stands for the same content, and is no digest.
func (c *Cache) GetAs(ctx context.Context, tenant, name string, open Opener) (*Cached, error) {
	c.mu.Lock()
	entry := c.entry(cacheKey(tenant, name))
	entry.users++
	c.mu.Unlock()
	if err := entry.fetch(ctx, tenant, name, open); err != nil {
		entry.Release()
		return nil, err
	}
	return entry, nil
}

func (e *Cached) fetch(ctx context.Context, tenant, name string, open Opener) error {
	select {
	case e.fetching <- struct{}{}:
		defer func() { <-e.fetching }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if e.cache.Has(tenant, name) {
		return nil
	}
	content, err := open(ctx, e.cache.store)
	if err != nil {
		return err
	}
	defer content.Close()
	var size int64
	err = hostfs.Replace(e.Path, 0o600, func(w io.Writer) (err error) {
		size, err = io.Copy(w, content)
		return err
	})
	if err != nil {
		return err
	}
	e.cache.mu.Lock()
	defer e.cache.mu.Unlock()
	e.Size, e.present = size, true
	e.cache.bytes += size
	return nil
}

// Release ends one use.
func (e *Cached) Release() {
	c := e.cache
	c.mu.Lock()
	e.users--
	e.lastUsed = time.Now()
	if e.users == 0 && !e.present {
		delete(c.entries, e.key)
	}
	c.mu.Unlock()
	c.trim()
}

func (c *Cache) trim() {
	for victim := c.evict(); victim != nil; victim = c.evict() {
		_ = os.Remove(victim.Path) // a file that stays is adopted at the next start
		<-victim.fetching
		c.mu.Lock()
		victim.users--
		if victim.users == 0 && !victim.present {
			delete(c.entries, victim.key)
		}
		c.mu.Unlock()
	}
}

// evict picks a blob to remove, and keeps anyone from fetching it meanwhile.
func (c *Cache) evict() *Cached {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bytes <= c.budget {
		return nil
	}
	idle := slices.DeleteFunc(slices.Collect(maps.Values(c.entries)), func(e *Cached) bool { return e.users > 0 })
	if len(idle) == 0 {
		return nil
	}
	victim := slices.MinFunc(idle, func(a, b *Cached) int { return a.lastUsed.Compare(b.lastUsed) })
	victim.fetching <- struct{}{} // free, since it has no users
	victim.users, victim.present = 1, false
	c.bytes -= victim.Size
	return victim
}
