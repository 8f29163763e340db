//go:build linux

package imagecache

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/runner"
)

const (
	// maxFetches is how many images are fetched at once for one tenant. One more can be for another.
	maxFetches  = 3
	loadTimeout = time.Hour
	// FailureMemory is how long a failed load answers all who ask, so that a thousand jobs
	// with one bad image do not make a thousand requests to its registry.
	FailureMemory = 2 * time.Second
)

// load has its outcome once done is closed.
type load struct {
	done  chan struct{}
	image *runner.Image
	err   error
	// Each tenant that wants the image waits for a turn to fetch it, and the first to get one does. It calls
	// begin, which ends begun and so the others' waits. Both are nil if the image is on disk.
	begin   func() (first bool)
	begun   context.Context
	tenants map[string]bool
}

// startLoad begins a load unless one is under way. It needs the lock. An image that is on disk never waits for a fetch.
func (c *Cache) startLoad(e *entry, tenant string, pinned image.Pinned) *load {
	l := e.load
	if l == nil {
		l = &load{done: make(chan struct{}), tenants: map[string]bool{}}
		e.load = l
		if e.footprint != nil && e.removal == nil {
			c.loaders.Go(func() { c.runLoad(e, l, pinned, func() {}) })
			return l
		}
		var started atomic.Bool
		begun, endWaits := context.WithCancel(context.Background())
		l.begun, l.begin = begun, func() bool {
			endWaits()
			return !started.Swap(true)
		}
	}
	if l.begin != nil && !l.tenants[tenant] {
		l.tenants[tenant] = true
		removal := e.removal
		c.loaders.Go(func() {
			if removal != nil {
				<-removal
			}
			c.fetchInTurn(e, l, tenant, pinned)
		})
	}
	return l
}

func (c *Cache) fetchInTurn(e *entry, l *load, tenant string, pinned image.Pinned) {
	endTurn, err := c.fetches.Acquire(l.begun, tenant, 1)
	if err != nil {
		return
	}
	defer endTurn()
	if l.begin() && !c.dropUnwanted(e) {
		c.runLoad(e, l, pinned, endTurn)
	}
}

func (c *Cache) runLoad(e *entry, l *load, pinned image.Pinned, onLoaded func()) {
	l.image, l.err = c.load(pinned)
	onLoaded()
	if l.err != nil {
		close(l.done)
		if c.ctx.Err() == nil {
			c.cfg.Log.Warn("could not load an image", "image", pinned.Key(), "error", l.err)
			retry.Sleep(c.ctx, FailureMemory)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if l.err == nil {
		e.image, e.footprint = l.image, l.image.Footprint
		c.recount()
		close(l.done)
		c.loaded.Raise()
	}
	c.endLoad(e)
}

// dropUnwanted ends a load that nobody waits for any more.
func (c *Cache) dropUnwanted(e *entry) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.holders == 0 {
		c.endLoad(e)
	}
	return e.holders == 0
}

func (c *Cache) endLoad(e *entry) {
	e.load = nil
	c.tidy(e)
}

func (c *Cache) load(pinned image.Pinned) (*runner.Image, error) {
	ctx, cancel := context.WithTimeout(c.ctx, loadTimeout)
	defer cancel()
	source := runner.ImageSource{Key: pinned.Key(), Reference: pinned.Reference, Credentials: pinned.Credentials}
	archive := new(archiveReader)
	open := func(digest string) func(context.Context) (io.ReadCloser, error) {
		if digest == "" {
			return nil
		}
		return func(ctx context.Context) (io.ReadCloser, error) {
			c.cfg.Log.Info("unpacking an image", "image", digest)
			archive.ReadCloser, archive.err = c.cfg.OpenBlob(ctx, digest)
			return archive, archive.err
		}
	}
	source.Archive, source.Layer = open(pinned.Archive), open(pinned.Layer)
	loaded, err := c.cfg.Store.LoadImage(ctx, source)
	if err != nil && archive.err != nil {
		err = archive.err
	}
	return loaded, err
}

// archiveReader keeps the reason why it failed, which tells an outage of the store
// from a bad image, and which containerd's own error may not wrap.
type archiveReader struct {
	io.ReadCloser
	err error
}

func (a *archiveReader) Read(p []byte) (int, error) {
	n, err := a.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		a.err = err
	}
	return n, err
}
