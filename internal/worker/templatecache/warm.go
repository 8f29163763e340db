//go:build linux

package templatecache

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/warmpool"
)

// warmRetry is the pause before another try at an image that would not load.
const warmRetry = 30 * time.Second

// KeepWarm runs until ctx ends. It also evicts images, but only once it knows those that templates need.
func (c *Cache) KeepWarm(ctx context.Context) {
	var evictor sync.WaitGroup
	defer evictor.Wait()
	startEvicting := sync.OnceFunc(func() { evictor.Go(func() { c.cfg.Images.Evict(ctx) }) })
	var (
		again    <-chan time.Time
		loaded   <-chan struct{}
		releases []func()
	)
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.currentChanged:
		case <-loaded:
		case <-again:
		}
		held, complete := c.setMinimums(ctx)
		for _, release := range releases {
			release()
		}
		releases = held
		again, loaded = nil, nil
		if !complete {
			again, loaded = time.After(warmRetry), c.cfg.Images.Loaded()
		}
		startEvicting()
	}
}

// setMinimums gives the pool the minimums of the templates whose images are here, and starts
// to load the others. It holds all those images, and reports whether all were here.
func (c *Cache) setMinimums(ctx context.Context) (releases []func(), complete bool) {
	revisions, complete := c.ofGroup(ctx)
	var minimums []warmpool.Minimum[runner.Sandbox]
	for _, revision := range revisions {
		t := &revision.Template
		if t.Pool.Min == 0 {
			continue
		}
		if err := c.cfg.Runtimes.Supports(t.Runtime); err != nil {
			c.cfg.Log.Error("cannot run a template of this group", "template", t.Name, "error", err)
			continue
		}
		loaded, release := c.cfg.Images.HoldWarm(revision.Image)
		releases = append(releases, release)
		if loaded == nil {
			complete = false
			continue
		}
		minimums = append(minimums, warmpool.Minimum[runner.Sandbox]{Kind: c.kind(revision, revision.Image, loaded), Ready: t.Pool.Min})
	}
	c.cfg.Pool.Keep(minimums)
	return releases, complete
}

// Prepare returns once a tenant's job could start at once in a template's revision.
func (c *Cache) Prepare(ctx context.Context, revisionID, tenant string) error {
	revision, err := c.Revision(ctx, revisionID)
	if err != nil {
		return err
	}
	loaded, release, err := c.cfg.Images.Hold(ctx, tenant, revision.Image, func() {})
	if err != nil {
		return fmt.Errorf("load the image of template %q: %w", revision.Template.Name, err)
	}
	defer release()
	lease, err := c.cfg.Pool.Lease(ctx, c.kind(revision, revision.Image, loaded), tenant)
	if err == nil {
		lease.Release()
	}
	return err
}
