//go:build linux

package worker

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/blobs/chunked"
	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/warmpool"
	"github.com/sandq/sandq/internal/worker/imagecache"
	"github.com/sandq/sandq/internal/worker/inputs"
	"github.com/sandq/sandq/internal/worker/network"
	"github.com/sandq/sandq/internal/worker/templatecache"
)

// sessionStartTimeout bounds the making of a session, apart from the wait for its image.
const sessionStartTimeout = 10 * time.Minute

// sessionMaker gives the session keeper the cells, images and networks of its sessions.
type sessionMaker struct {
	store       blobs.Store
	blobs       *blobs.Cache
	templates   *templatecache.Cache
	pool        *warmpool.Pool[runner.Sandbox]
	onNoSandbox func()
	log         *slog.Logger
	// inTransit has each runner.Sandbox that is on its way from the pool to a session.
	inTransit sync.Map
}

// make takes a warm sandbox out of the pool for good.
func (m *sessionMaker) make(ctx context.Context, record *queue.SessionRecord) (runner.Session, error) {
	revision, image, err := m.load(ctx, record)
	if err != nil {
		return nil, err
	}
	defer image.Release()
	ctx, cancel := context.WithTimeout(ctx, sessionStartTimeout)
	defer cancel()

	// A session's cell is staged as for a job that has no command.
	spec := &record.Spec
	plan := judge.Plan{Tenant: record.Ref.Tenant, Template: &revision.Template, Spec: &queue.Spec{Env: spec.Env, User: spec.User, Limits: spec.Limits}}
	base, err := plan.FirstStep()
	if err != nil {
		return nil, err
	}
	base.HadPython, base.SessionRef = record.HadPython, record.Ref.String()
	if record.Files.Digest != "" {
		var release func()
		base.Snapshot, release, err = m.savedFiles(ctx, record)
		if err != nil {
			return nil, explainFiles(err)
		}
		defer release()
	}
	lease, err := m.pool.Lease(ctx, image.Kind, record.Ref.Tenant)
	if err != nil {
		m.onNoSandbox()
		return nil, err
	}
	m.inTransit.Store(lease.Sandbox, nil)
	defer m.inTransit.Delete(lease.Sandbox)
	lease.Detach()
	cell, err := lease.Sandbox.Keep(ctx, session.CellName(record), base)
	if errors.Is(err, blobs.ErrNotFound) {
		err = explainFiles(blobs.ErrNotFound)
	}
	return cell, err
}

func explainFiles(err error) *api.Error {
	return api.NewError(api.CodeInputUnavailable, "cannot read the saved files: %v", err).At("snapshot").
		Suggest("Have the operator check the store. If it has lost them, delete the session or snapshot, and make a new one.")
}

// savedFiles returns what a session starts with. A snapshot goes through the cache, since others
// may start from it too. The files of a session that wakes are read straight from the store.
func (m *sessionMaker) savedFiles(ctx context.Context, record *queue.SessionRecord) (_ *runner.File, release func(), err error) {
	tenant, digest := record.Ref.Tenant, record.Files.Digest
	if record.Wakes > 0 {
		return &runner.File{Open: func(ctx context.Context) (content io.ReadCloser, err error) {
			err = retry.While(ctx, backend.Temporary, func() (err error) {
				content, err = chunked.Open(ctx, m.store.Parts(tenant), digest, backend.Temporary)
				return err
			})
			return content, err
		}}, func() {}, nil
	}
	cached := inputs.NewSet(m.blobs, tenant, func(context.Context) error { return nil })
	err = retry.While(ctx, backend.Temporary, func() error { return cached.FetchSnapshot(ctx, digest) })
	return &runner.File{Open: func(context.Context) (io.ReadCloser, error) { return cached.Open(&queue.Content{Blob: digest}) }}, cached.Release, err
}

func (m *sessionMaker) holdImage(ctx context.Context, record *queue.SessionRecord) (release func(), err error) {
	_, image, err := m.load(ctx, record)
	return image.Release, err
}

// load waits for its turn among those who need images, since the ledger has already given the session to this worker.
func (m *sessionMaker) load(ctx context.Context, record *queue.SessionRecord) (revision *template.Revision, image templatecache.HeldImage, err error) {
	passing := func(err error) bool { return backend.Temporary(err) || errors.Is(err, imagecache.ErrCrowded) }
	err = retry.While(ctx, passing, func() (err error) {
		if revision, err = m.templates.Revision(ctx, record.Spec.Revision); err != nil {
			return err
		}
		image, err = m.templates.HoldImage(ctx, record.Ref.Tenant, revision, record.Spec.Image, func() {})
		return err
	})
	return revision, image, err
}

func (m *sessionMaker) connect(ctx context.Context, record *queue.SessionRecord, cell runner.Session) (disconnect func(), err error) {
	var revision *template.Revision
	err = retry.While(ctx, queue.Temporary, func() (err error) {
		revision, err = m.templates.Revision(ctx, record.Spec.Revision)
		return err
	})
	if err != nil {
		return nil, err
	}
	return network.Connect(ctx, cell, record.Ref.Tenant, &revision.Template, m.log.With("session", record.Ref.ID))
}

// sandboxIDs returns those that are neither the pool's nor a session's yet.
func (m *sessionMaker) sandboxIDs() (ids []string) {
	for key := range m.inTransit.Range {
		if sandbox, ok := key.(runner.Sandbox); ok {
			ids = append(ids, sandbox.ID())
		}
	}
	return ids
}
