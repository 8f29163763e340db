//go:build linux

package judge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

const (
	maxBuildBytes = 256 << 20
	// The cache keeps this many builds, and this many bytes on disk.
	maxCachedBuilds = 1000
	maxCachedBytes  = 1 << 30
)

// BuildCache keeps the builds of checkers and interactors for as long as the worker runs. When it is full,
// it drops the one that was used longest ago. It is safe for concurrent use.
type BuildCache struct {
	dir string

	mu sync.Mutex
	// builds is in order of use, with the latest last.
	builds []*build
}

// build is the files that one build left, or why it failed.
type build struct {
	key string
	// done is closed once the other fields are set.
	done chan struct{}

	// files are in spool. The garbage collector closes that, since jobs may use a build that the cache has dropped.
	files   []runner.File
	spool   *spool
	failure string
	// temporary says that another try might go better.
	temporary bool
	// size is guarded by BuildCache.mu.
	size int64
}

// NewBuildCache returns a cache whose files have no names, on the file system of dir.
func NewBuildCache(dir string) *BuildCache { return &BuildCache{dir: dir} }

// get returns the build of a key. If nobody has made it or is making it, get calls runBuild, and reports that as mine.
func (c *BuildCache) get(ctx context.Context, key string, runBuild func(into *build) error) (_ *build, mine bool, err error) {
	for {
		b, isNew := c.findOrAdd(key)
		if isNew {
			if b.spool, err = newSpool(c.dir); err == nil {
				err = runBuild(b)
			}
			b.temporary = b.temporary || err != nil
			c.settle(b)
			return b, true, err
		}
		select {
		case <-b.done:
		case <-ctx.Done():
			return nil, false, errCanceled
		}
		if !b.temporary {
			return b, false, nil
		}
	}
}

func (c *BuildCache) findOrAdd(key string) (b *build, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.builds, func(b *build) bool { return b.key == key }); i >= 0 {
		b = c.builds[i]
		c.builds = slices.Delete(c.builds, i, i+1)
	} else {
		b, isNew = &build{key: key, done: make(chan struct{})}, true
	}
	c.builds = append(c.builds, b)
	return b, isNew
}

// settle keeps or drops a build that has ended, and wakes those who wait for it.
func (c *BuildCache) settle(ended *build) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(ended.done)
	if ended.temporary {
		c.builds = slices.DeleteFunc(c.builds, func(b *build) bool { return b == ended })
		return
	}
	ended.size = ended.spool.size
	var total int64
	for i, b := range slices.Backward(c.builds) {
		total += b.size
		if total > maxCachedBytes || len(c.builds)-i > maxCachedBuilds {
			c.builds = slices.Delete(c.builds, 0, i+1)
			return
		}
	}
}

// collect copies the wanted files below /tmp.
func (b *build) collect(ctx context.Context, files runner.Files, wanted func(name string) bool) error {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	found, err := files.Match(ctx, "/tmp/**", api.MaxFiles)
	if err != nil {
		return err
	}
	if found.More {
		b.failure = fmt.Sprintf("it leaves more than %d files in /tmp", api.MaxFiles)
		return nil
	}
	for _, name := range found.Paths {
		if !wanted(name) {
			continue
		}
		start := b.spool.size
		mode, err := files.ReadFile(ctx, name, maxBuildBytes-start, b.spool)
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			b.failure = fmt.Sprintf("its files, which may take %d bytes, cannot be kept: %s", maxBuildBytes, refusal.Message)
			return nil
		}
		if err := errors.Join(err, b.spool.err); err != nil {
			return err
		}
		b.files = append(b.files, sectionFile(name, mode, io.NewSectionReader(b.spool.file, start, b.spool.size-start)))
	}
	return nil
}
