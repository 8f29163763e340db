//go:build linux

// Package worker takes tickets and sees each job through: lease, stage, claim,
// run and finish. It never starts a job without a granted claim.
package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/warmpool"
)

const cleanupTimeout = time.Minute

type (
	pool  = warmpool.Pool[runner.Sandbox]
	lease = warmpool.Lease[runner.Sandbox]
)

// Worker runs the jobs of one group on this machine.
type Worker struct {
	cfg     Config
	log     *slog.Logger
	tracer  trace.Tracer
	metrics *metrics
	lock    *os.File

	backend *backend.Backend
	ledger  *queue.Ledger
	store   *results.Store
	cache   *blobs.Cache
	runner  *machine.Machine
	pool    *pool

	capacity *capacity
	stock    *stock
	acks     *acks
	health   *health

	sessions *session.Keeper
	// becoming has each runner.Sandbox on its way from the pool to a session.
	becoming sync.Map
	// live has a *liveapi.Job for the queue.Ref of each job in a session.
	live      sync.Map
	stopCalls func()
}

// Open connects, waiting for Redis and NATS if it must, and removes all that an
// earlier process of this worker left. A worker that opened needs a Run.
func Open(ctx context.Context, cfg Config, t *telemetry.Telemetry) (_ *Worker, err error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	lock, err := cfg.identify()
	if err != nil {
		return nil, err
	}
	w := &Worker{cfg: cfg, lock: lock, log: t.Log.With("worker", cfg.ID), tracer: t.Tracer, capacity: newCapacity(cfg.Slots, cfg.MemoryMB)}
	defer func() {
		if err != nil {
			err = errors.Join(err, w.close())
		}
	}()
	// Leftovers die before the ledger hears of this process, so a job that then
	// runs again does not overlap its earlier attempt.
	w.runner, err = cfg.openRunner(ctx, w.log)
	if err != nil {
		return nil, err
	}
	w.backend, err = backend.Connect(ctx, backend.Config{
		RedisURL: cfg.RedisURL, NATSURL: cfg.NATSURL, AllowUnsafeRedis: cfg.AllowUnsafeRedis, Name: "sandq-worker " + cfg.ID,
	}, w.log)
	if err != nil {
		return nil, err
	}
	w.ledger, w.store = w.backend.Ledger, w.backend.Results
	if w.cache, err = blobs.OpenCache(w.backend.Blobs, filepath.Join(cfg.Dir, "blobs"), cfg.BlobCacheMB<<20); err != nil {
		return nil, err
	}
	stored, err := w.runner.StoredImages(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the cached images: %w", err)
	}
	free, err := hostfs.FreeBytes(cfg.Dir)
	if err != nil {
		return nil, err
	}
	w.health = w.newHealth()
	w.pool = warmpool.New[runner.Sandbox](warmpool.Config{Cap: cfg.PoolCap, IdleTimeout: cfg.PoolIdleTimeout, Log: w.log, OnNoSandbox: w.health.suspect})
	w.stock, w.acks = newStock(w, newImages(w, stored, free)), &acks{ledger: w.ledger}
	w.sessions = w.newKeeper()
	w.metrics = newMetrics(t, w)
	w.stopCalls, err = w.serveCalls()
	return w, err
}

// ID returns the worker's id.
func (w *Worker) ID() string { return w.cfg.ID }

// Run works until ctx ends. It then takes no more jobs, gives back those that
// have not started, and lets the rest finish until the drain timeout or until
// hurry is closed. It leaves no sandbox behind, unless it is to keep its sessions.
func (w *Worker) Run(ctx context.Context, hurry <-chan struct{}) error {
	w.log.Info("worker started", "group", w.cfg.Group, "slots", w.cfg.Slots, "memory_mb", w.cfg.MemoryMB)
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	loops.Go(func() { w.stock.keepWarm(background) })
	loops.Go(func() { w.health.watch(background) })
	loops.Go(func() { w.acks.run(background) })

	var err error
	for ctx.Err() == nil && err == nil {
		err = newIncarnation(w).work(ctx, hurry)
	}
	stop()
	loops.Wait()
	err = errors.Join(err, w.close())
	w.log.Info("worker stopped")
	return err
}

// Prepare returns once a tenant's job could start at once in a template revision.
func (w *Worker) Prepare(ctx context.Context, revisionID, tenant string) error {
	revision, err := w.stock.revision(ctx, revisionID)
	if err != nil {
		return err
	}
	image, release, err := w.stock.hold(ctx, revision.Image, func() {})
	if err != nil {
		return fmt.Errorf("load the image of template %q: %w", revision.Template.Name, err)
	}
	defer release()
	lease, err := w.pool.Lease(ctx, w.stock.kind(revision, revision.Image, image), tenant)
	if err == nil {
		lease.Release()
	}
	return err
}

// Ready reports whether the worker can start jobs, and reach Redis and NATS.
func (w *Worker) Ready(ctx context.Context) error {
	if fault := w.health.fault(); fault != nil {
		return fault
	}
	return w.backend.Ping(ctx)
}

func (w *Worker) close() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	if w.metrics != nil {
		w.metrics.stop()
	}
	if w.stopCalls != nil {
		w.stopCalls()
	}
	if w.pool != nil {
		err = w.sessions.Close(ctx, w.cfg.SessionsOnStop == KeepSessions)
		w.stock.close()
		err = errors.Join(err, w.pool.Close(ctx))
	}
	if w.runner != nil {
		err = errors.Join(err, w.runner.Close(ctx))
	}
	if w.backend != nil {
		w.backend.Close()
	}
	return errors.Join(err, w.lock.Close())
}
