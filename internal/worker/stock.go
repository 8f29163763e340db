//go:build linux

package worker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/warmpool"
)

// warmRetry is the pause before another try at an image that would not load.
const warmRetry = 30 * time.Second

// stock is what the worker keeps of templates: their revisions, their images,
// and the minimum of ready sandboxes.
type stock struct {
	*images
	worker *Worker

	mu        sync.Mutex
	revisions map[string]*template.Revision
	wanted    []string
	changed   signal
	// releases end the holds of warm templates. They belong to keepWarm.
	releases []func()
}

func newStock(w *Worker, m *images) *stock {
	return &stock{
		images: m, worker: w,
		revisions: map[string]*template.Revision{}, changed: make(signal, 1),
	}
}

func (s *stock) revision(ctx context.Context, id string) (*template.Revision, error) {
	s.mu.Lock()
	revision := s.revisions[id]
	s.mu.Unlock()
	if revision != nil {
		return revision, nil
	}
	revision, err := s.worker.ledger.Revision(ctx, id)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revisions[id] = revision
	return revision, nil
}

// kind needs a hold on the image.
func (s *stock) kind(revision *template.Revision, pinned image.Pinned, loaded *runner.Image) warmpool.Kind[runner.Sandbox] {
	t := &revision.Template
	key := t.Name + " " + revision.ID + " " + pinned.Key()
	s.noteKind(pinned, key)
	return warmpool.Kind[runner.Sandbox]{
		Key: key, MaxJobs: t.Pool.MaxJobs, MaxAge: api.Seconds(t.Pool.MaxAgeS),
		New: func() runner.Sandbox { return s.worker.runner.NewSandboxOn(t.Runtime, loaded, t.Limits.DiskMB) },
	}
}

// want names the current revisions of all templates.
func (s *stock) want(ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(ids, s.wanted) {
		s.wanted = ids
		s.changed.raise()
	}
}

// runtimes returns those of the group's templates that this worker has, with runc first.
func (s *stock) runtimes(ctx context.Context) (runtimes []string) {
	s.mu.Lock()
	wanted := s.wanted
	s.mu.Unlock()
	for _, id := range wanted {
		revision, err := s.revision(ctx, id)
		if err == nil && revision.Template.Group == s.worker.cfg.Group && s.worker.runner.Supports(revision.Template.Runtime) == nil {
			runtimes = append(runtimes, revision.Template.Runtime)
		}
	}
	slices.Sort(runtimes)
	return slices.Compact(runtimes)
}

// keepWarm also evicts images, but only once it knows those that templates need.
func (s *stock) keepWarm(ctx context.Context) {
	var evictor sync.WaitGroup
	defer evictor.Wait()
	startEvicting := sync.OnceFunc(func() { evictor.Go(func() { s.keepBudget(ctx) }) })
	var again <-chan time.Time
	var loaded signal
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		case <-loaded:
		case <-again:
		}
		if again, loaded = nil, nil; !s.warm(ctx) {
			again, loaded = time.After(warmRetry), s.loaded
		}
		startEvicting()
	}
}

// warm gives the pool the minimums of the templates whose images are here, and
// starts to load the others. It reports whether all were here.
func (s *stock) warm(ctx context.Context) (complete bool) {
	s.mu.Lock()
	wanted := s.wanted
	s.mu.Unlock()
	complete = true
	earlier := s.releases
	s.releases = nil
	var minimums []warmpool.Minimum[runner.Sandbox]
	for _, id := range wanted {
		revision, err := s.revision(ctx, id)
		if err != nil {
			complete = false
			continue
		}
		if t := &revision.Template; t.Group != s.worker.cfg.Group || t.Pool.Min == 0 {
			continue
		}
		if err := s.worker.runner.Supports(revision.Template.Runtime); err != nil {
			s.worker.log.Error("cannot run a template of this group", "template", revision.Template.Name, "error", err)
			continue
		}
		loaded, release := s.holdWarm(revision.Image)
		if s.releases = append(s.releases, release); loaded == nil {
			complete = false
			continue
		}
		minimums = append(minimums, warmpool.Minimum[runner.Sandbox]{Kind: s.kind(revision, revision.Image, loaded), Ready: revision.Template.Pool.Min})
	}
	s.worker.pool.Keep(minimums)
	for _, release := range earlier {
		release()
	}
	return complete
}
