//go:build linux

// Package templatecache gives a worker's jobs their templates and images, and keeps each
// template's minimum of ready sandboxes.
package templatecache

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/wakeup"
	"github.com/sandq/sandq/internal/warmpool"
	"github.com/sandq/sandq/internal/worker/imagecache"
)

// Images keeps images on this machine while they are held. Its methods are those of [imagecache.Cache].
type Images interface {
	Hold(ctx context.Context, tenant string, pinned image.Pinned, beforeWait func()) (_ *runner.Image, release func(), _ error)
	HoldWarm(image.Pinned) (_ *runner.Image, release func())
	NoteKind(pinned image.Pinned, key string)
	Loaded() <-chan struct{}
	Evict(context.Context)
}

// Runtimes makes sandboxes.
type Runtimes interface {
	Supports(runtime string) error
	NewSandboxOn(runtime string, image *runner.Image, diskMB int64) runner.Sandbox
}

// Config is what a cache uses.
type Config struct {
	// Group is the worker's.
	Group         string
	FetchRevision func(ctx context.Context, id string) (*template.Revision, error)
	Images        Images
	Runtimes      Runtimes
	Pool          *warmpool.Pool[runner.Sandbox]
	Log           *slog.Logger
}

// Cache is safe for concurrent use.
type Cache struct {
	cfg Config

	mu        sync.Mutex
	revisions map[string]*template.Revision
	// current has the id of each template's current revision.
	current        []string
	currentChanged wakeup.Signal
}

// New returns an empty cache.
func New(cfg Config) *Cache {
	return &Cache{cfg: cfg, revisions: map[string]*template.Revision{}, currentChanged: wakeup.New()}
}

// Revision fetches a template's revision once, since it never changes.
func (c *Cache) Revision(ctx context.Context, id string) (*template.Revision, error) {
	c.mu.Lock()
	revision := c.revisions[id]
	c.mu.Unlock()
	if revision != nil {
		return revision, nil
	}
	revision, err := c.cfg.FetchRevision(ctx, id)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.revisions[id] = revision
	return revision, nil
}

// HeldImage is an image that stays on this machine until Release is called.
type HeldImage struct {
	// Kind asks the pool for a sandbox of this image.
	Kind    warmpool.Kind[runner.Sandbox]
	Digest  string
	Release func()
}

// HoldImage brings a template's image to this machine, or the job's own if that is not empty.
// It calls beforeWait if it must wait. Its error is an outage, imagecache.ErrCrowded or an *api.Error.
func (c *Cache) HoldImage(ctx context.Context, tenant string, revision *template.Revision, own string, beforeWait func()) (HeldImage, error) {
	if err := c.cfg.Runtimes.Supports(revision.Template.Runtime); err != nil {
		return HeldImage{}, err
	}
	pinned := revision.Image
	if own != "" {
		pinned = pinned.Replace(own)
	}
	loaded, release, err := c.cfg.Images.Hold(ctx, tenant, pinned, beforeWait)
	if backend.Temporary(err) || errors.Is(err, imagecache.ErrCrowded) {
		return HeldImage{}, err
	}
	if err != nil {
		return HeldImage{}, api.NewError(api.CodeImageUnavailable, "cannot load the image %s: %v", api.Quote(pinned.Key()), err)
	}
	return HeldImage{Kind: c.kind(revision, pinned, loaded), Digest: loaded.Digest, Release: release}, nil
}

// kind needs a hold on the image.
func (c *Cache) kind(revision *template.Revision, pinned image.Pinned, loaded *runner.Image) warmpool.Kind[runner.Sandbox] {
	t := &revision.Template
	key := t.Name + " " + revision.ID + " " + pinned.Key()
	c.cfg.Images.NoteKind(pinned, key)
	return warmpool.Kind[runner.Sandbox]{
		Key: key, MaxJobs: t.Pool.MaxJobs, MaxAge: api.Seconds(t.Pool.MaxAgeS),
		New: func() runner.Sandbox { return c.cfg.Runtimes.NewSandboxOn(t.Runtime, loaded, t.Limits.DiskMB) },
	}
}

// SetCurrent names the current revisions of all templates.
func (c *Cache) SetCurrent(ids []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Equal(ids, c.current) {
		c.current = ids
		c.currentChanged.Raise()
	}
}

// ofGroup returns the current revisions of the worker's group, and whether all could be fetched.
func (c *Cache) ofGroup(ctx context.Context) (revisions []*template.Revision, complete bool) {
	c.mu.Lock()
	current := c.current
	c.mu.Unlock()
	complete = true
	for _, id := range current {
		revision, err := c.Revision(ctx, id)
		if err != nil {
			complete = false
		} else if revision.Template.Group == c.cfg.Group {
			revisions = append(revisions, revision)
		}
	}
	return revisions, complete
}

// RuntimesInUse returns those of the group's templates that this worker has, with runc first.
func (c *Cache) RuntimesInUse(ctx context.Context) (runtimes []string) {
	revisions, _ := c.ofGroup(ctx)
	for _, revision := range revisions {
		if c.cfg.Runtimes.Supports(revision.Template.Runtime) == nil {
			runtimes = append(runtimes, revision.Template.Runtime)
		}
	}
	slices.Sort(runtimes)
	return slices.Compact(runtimes)
}
