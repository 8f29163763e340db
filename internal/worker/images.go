//go:build linux

package worker

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/runner"
)

const (
	maxLoads    = 3
	loadTimeout = time.Hour
	// A failure answers all who ask for this long, so that a thousand jobs with
	// one bad image do not make a thousand requests to its registry.
	failureMemory = 2 * time.Second
)

// images loads each image once, however many jobs wait for it.
type images struct {
	runner *runner.Runner
	blobs  blobs.Store
	log    *slog.Logger
	ctx    context.Context
	stop   context.CancelFunc
	turns  chan struct{}
	all    sync.WaitGroup

	mu    sync.Mutex
	loads map[string]*load
}

// load has its outcome once done is closed.
type load struct {
	done  chan struct{}
	image *runner.Image
	err   error
	// onSuccess is guarded by the lock of images.
	onSuccess func()
}

func newImages(r *runner.Runner, store blobs.Store, log *slog.Logger) *images {
	m := &images{runner: r, blobs: store, log: log, turns: make(chan struct{}, maxLoads), loads: map[string]*load{}}
	m.ctx, m.stop = context.WithCancel(context.Background())
	return m
}

// image waits for an image. The load goes on if ctx ends.
func (m *images) image(ctx context.Context, pinned image.Pinned) (*runner.Image, error) {
	l := m.start(pinned, nil)
	select {
	case <-l.done:
		return l.image, l.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// start begins a load unless one is under way. If onSuccess is not nil, it must not block.
func (m *images) start(pinned image.Pinned, onSuccess func()) *load {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.loads[pinned.Key()]
	if l == nil {
		l = &load{done: make(chan struct{})}
		m.loads[pinned.Key()] = l
		m.all.Go(func() { m.see(l, pinned) })
	}
	if onSuccess != nil {
		l.onSuccess = onSuccess
	}
	return l
}

func (m *images) see(l *load, pinned image.Pinned) {
	m.turns <- struct{}{}
	l.image, l.err = m.load(pinned)
	<-m.turns
	close(l.done)
	if l.err != nil && m.ctx.Err() == nil {
		m.log.Warn("could not load an image", "image", pinned.Key(), "error", l.err)
		retry.Sleep(m.ctx, failureMemory)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.loads, pinned.Key())
	if l.err == nil && l.onSuccess != nil {
		l.onSuccess()
	}
}

func (m *images) load(pinned image.Pinned) (*runner.Image, error) {
	ctx, cancel := context.WithTimeout(m.ctx, loadTimeout)
	defer cancel()
	source := runner.ImageSource{Key: pinned.Key(), Reference: pinned.Reference, Credentials: pinned.Credentials}
	archive := new(archiveReader)
	if pinned.Archive != "" {
		source.Archive = func(ctx context.Context) (io.ReadCloser, error) {
			m.log.Info("unpacking an image", "image", pinned.Key())
			archive.content, _, archive.err = m.blobs.Open(ctx, queue.ImageTenant, pinned.Archive)
			return io.NopCloser(archive), archive.err
		}
	}
	loaded, err := m.runner.LoadImage(ctx, source)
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

func (m *images) close() {
	m.stop()
	m.all.Wait()
}
