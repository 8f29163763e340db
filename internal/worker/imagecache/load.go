//go:build linux

package imagecache

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/runner"
)

const (
	maxLoads    = 3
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
}

// startLoad begins a load unless one is under way. It needs the lock.
func (c *Cache) startLoad(e *entry, pinned image.Pinned) *load {
	if e.load == nil {
		l, removal, onDisk := &load{done: make(chan struct{})}, e.removal, e.footprint != nil && e.removal == nil
		e.load = l
		c.loads++
		c.loaders.Go(func() {
			if removal != nil {
				<-removal
			}
			c.runLoad(e, l, pinned, onDisk)
		})
	}
	return e.load
}

// runLoad waits for other loads only if it must fetch, so an image that is on disk never waits for a pull.
func (c *Cache) runLoad(e *entry, l *load, pinned image.Pinned, onDisk bool) {
	if onDisk {
		l.image, l.err = c.load(pinned)
	} else {
		c.fetches <- struct{}{}
		if c.dropUnwanted(e) {
			<-c.fetches
			return
		}
		l.image, l.err = c.load(pinned)
		<-c.fetches
	}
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
	c.loads--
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
			archive.content, archive.err = c.cfg.OpenBlob(ctx, digest)
			return io.NopCloser(archive), archive.err
		}
	}
	source.Archive, source.Layer = open(pinned.Archive), open(pinned.Layer)
	loaded, err := c.cfg.Store.LoadImage(ctx, source)
	if err != nil && archive.err != nil {
		err = archive.err
	}
	return loaded, err
}

// archiveReader keeps the reason why it failed, which tells an outage of NATS
// from a bad image, and which containerd's own error may not wrap.
type archiveReader struct {
	content io.Reader
	err     error
}

func (a *archiveReader) Read(p []byte) (int, error) {
	n, err := a.content.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		a.err = err
	}
	return n, err
}
