//go:build linux

// Package worker joins the parts of a worker, registers it in the ledger, and feeds it
// tickets until it is stopped. Package executor sees each job through.
package worker

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/session/cpushare"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/warmpool"
	"github.com/sandq/sandq/internal/worker/executor"
	"github.com/sandq/sandq/internal/worker/health"
	"github.com/sandq/sandq/internal/worker/imagecache"
	"github.com/sandq/sandq/internal/worker/slots"
	"github.com/sandq/sandq/internal/worker/templatecache"
)

const cleanupTimeout = time.Minute

// Worker runs the jobs of one group on this machine. It only makes, starts and stops its parts.
type Worker struct {
	cfg  Config
	log  *slog.Logger
	lock *os.File

	backend   *backend.Backend
	machine   *machine.Machine
	pool      *warmpool.Pool[runner.Sandbox]
	images    *imagecache.Cache
	templates *templatecache.Cache
	slots     *slots.Scheduler
	health    *health.Monitor
	sessions  *session.Keeper
	executor  *executor.Executor
	published *publishedResults
	metrics   *metrics
	stopCalls func()
}

// Open connects, waiting for Redis and NATS if it must, and removes all that an
// earlier process of this worker left. A worker that opened needs a Run.
func Open(ctx context.Context, cfg Config, t *telemetry.Telemetry) (*Worker, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	lock, err := cfg.identify()
	if err != nil {
		return nil, err
	}
	w := &Worker{cfg: cfg, lock: lock, log: t.Log.With("worker", cfg.ID), slots: slots.New(cfg.Slots, cfg.MemoryMB)}
	if err := w.open(ctx, t); err != nil {
		return nil, errors.Join(err, w.close())
	}
	return w, nil
}

func (w *Worker) open(ctx context.Context, t *telemetry.Telemetry) (err error) {
	cfg := &w.cfg
	// A worker that is stopped while it starts must still save the sessions that a killed process has left.
	extended, cancel := outlasting(ctx, startPatience)
	defer cancel()
	// Leftovers die before the ledger hears of this process, so a job that then
	// runs again does not overlap its earlier attempt.
	if w.machine, err = cfg.openMachine(extended, w.log); err != nil {
		return err
	}
	if len(w.machine.Sessions()) > 0 {
		ctx = extended
	}
	w.backend, err = backend.Connect(ctx, backend.Config{
		RedisURL: cfg.RedisURL, NATSURL: cfg.NATSURL, AllowUnsafeRedis: cfg.AllowUnsafeRedis, Name: "sandq-worker " + cfg.ID,
	}, w.log)
	if err != nil {
		return err
	}
	blobCache, err := blobs.OpenCache(w.backend.Blobs, filepath.Join(cfg.Dir, "blobs"), cfg.BlobCacheMB<<20)
	if err != nil {
		return err
	}
	w.health = health.New(health.Config{
		QuickCheck:  func(ctx context.Context) error { return checkHost(ctx, cfg, w.machine) },
		Probe:       func(ctx context.Context) error { return probeRuntimes(ctx, w.machine, w.templates.RuntimesInUse(ctx)) },
		PauseIntake: w.slots.Pause, Log: w.log,
	})
	w.pool = warmpool.New[runner.Sandbox](warmpool.Config{Cap: cfg.PoolCap, IdleTimeout: cfg.PoolIdleTimeout, Log: w.log, OnNoSandbox: w.health.RequestCheck})
	if err := w.openTemplates(ctx); err != nil {
		return err
	}
	maker := &sessionMaker{store: w.backend.Blobs, blobs: blobCache, templates: w.templates, pool: w.pool, onNoSandbox: w.health.RequestCheck, log: w.log}
	w.sessions = session.NewKeeper(session.Config{
		WorkerID: cfg.ID, Ledger: w.backend.Ledger, Log: w.log,
		Memory: session.MemoryConfig{Budget: cfg.SessionMemoryMB << 20, LeftByJobs: sharedMemory{cfg.MemoryMB, w.slots, w.pool, w.machine}.divide},
		CPU:    w.cpuShares(), Blobs: w.backend.Blobs, CheckpointInterval: cfg.CheckpointInterval,
		Make: maker.make, Connect: maker.connect, HoldImage: maker.holdImage,
	}, w.machine.Sessions())
	w.metrics = newMetrics(t, gauges{cfg: cfg, slots: w.slots, pool: w.pool, images: w.images, sessions: w.sessions,
		leaks: func(ctx context.Context) (int, error) {
			return countLeaks(ctx, w.machine, w.pool.IDs, maker.sandboxIDs)
		},
	})
	w.published = &publishedResults{remove: w.backend.Ledger.Outbox.Remove}
	w.executor = w.newExecutor(blobCache, t.Tracer)
	w.stopCalls, err = w.serveCalls()
	return err
}

func (w *Worker) cpuShares() *cpushare.Config {
	if w.cfg.Backend == BackendProcess {
		return nil
	}
	weights := &jobWeights{sandboxes: w.pool.IDs, setWeight: w.machine.SetWeight}
	return &cpushare.Config{Slots: w.cfg.Slots, Jobs: w.slots.Demand, WidestJob: w.slots.Widest, Withhold: w.slots.Withhold, SetJobWeight: weights.set}
}

func (w *Worker) openTemplates(ctx context.Context) error {
	free, err := hostfs.FreeBytes(w.cfg.Dir)
	if err != nil {
		return err
	}
	w.images, err = imagecache.Open(ctx, imagecache.Config{
		Store: w.machine, RetireSandboxes: w.pool.Retire, Log: w.log,
		BudgetBytes: w.cfg.ImageCacheMB << 20, FreeBytes: free, MaxWaiting: w.slots.MaxJobs() / 2,
		OpenBlob: func(ctx context.Context, digest string) (io.ReadCloser, error) {
			content, _, err := w.backend.Blobs.Open(ctx, queue.ImageTenant, digest)
			return content, err
		},
	})
	if err != nil {
		return err
	}
	var images templatecache.Images = w.images
	if w.cfg.Backend == BackendProcess {
		images = imagecache.None{}
	}
	w.templates = templatecache.New(templatecache.Config{
		Group: w.cfg.Group, FetchRevision: w.backend.Ledger.Templates.Revision, Images: images, Runtimes: w.machine, Pool: w.pool, Log: w.log,
	})
	return nil
}

func (w *Worker) newExecutor(blobCache *blobs.Cache, tracer trace.Tracer) *executor.Executor {
	cfg, holds, store := &w.cfg, w.backend.Ledger.Holds, w.backend.Results
	deliverer := &executor.Deliverer{Publish: store.PublishOutcome, RemoveFromOutbox: w.published.add, Count: w.metrics.count, Tracer: tracer, Log: w.log}
	sessions := &executor.SessionStager{Sessions: w.sessions}
	return &executor.Executor{
		Ledger: holds, Tracer: tracer,
		Preparer: &executor.Preparer{
			Ledger: holds, Blobs: blobCache, Templates: w.templates,
			Pool: &executor.PoolStager{
				WorkerID: cfg.ID, Pool: w.pool, CheckDisk: func() error { return checkDisk(cfg.Dir) }, Log: w.log,
				Checkers: executor.NewCheckerSandboxes(w.pool, cfg.PoolCap, cfg.Dir),
			},
			Sessions: sessions,
		},
		Handover: &executor.Handover{
			Ledger: holds, Sessions: sessions, GetJob: w.backend.Ledger.Jobs.Get, Log: w.log,
			ResumeRecorder: func(saved results.Suspended) executor.Recorder { return store.Resume(saved, cfg.Dir) },
		},
		Finisher: &executor.Finisher{
			WorkerID: cfg.ID, Dir: cfg.Dir, Ledger: holds, Deliverer: deliverer,
			Storer: &executor.Storer{WriteObject: w.backend.Blobs.Objects.Write, PutBlob: w.backend.Blobs.Put, AwaitRoom: holds.AwaitRoom, Log: w.log},
			Record: func(attempt results.Attempt, limit int64, keep api.Keep) executor.Recorder {
				return store.Record(attempt, limit, keep, cfg.Dir)
			},
		},
		Rejecter: &executor.Rejecter{
			WorkerID: cfg.ID, Ledger: holds, Deliverer: deliverer, Diagnose: w.health.Diagnose, Log: w.log,
			RuntimeStartedAfter: func(t time.Time) bool { return socketMadeAfter(cfg.Socket, t) },
		},
	}
}

func (w *Worker) newIncarnation() *incarnation {
	id, ledger, life, jobs, drain := api.NewID(), w.backend.Ledger, newLifetime(), newHeldJobs(), newDrainState()
	intake := &intake{incarnation: id, cfg: &w.cfg, ledger: ledger, life: life, jobs: jobs, drain: drain, slots: w.slots, executor: w.executor, log: w.log}
	return &incarnation{
		id: id, cfg: &w.cfg, ledger: ledger, life: life, sessions: w.sessions, intake: intake, log: w.log,
		stopper: &stopper{cfg: &w.cfg, life: life, intake: intake, jobs: jobs, sessions: w.sessions, stopCalls: w.stopCalls, log: w.log},
		heartbeat: &heartbeat{
			incarnation: id, ledger: ledger, nudges: w.backend.Bus.Nudges, life: life, jobs: jobs, drain: drain,
			templates: w.templates, sessions: w.sessions, log: w.log,
			load: &loadReporter{cfg: &w.cfg, pool: w.pool, slots: w.slots, health: w.health, jobsRun: &w.metrics.jobsRun},
		},
		sweeper: &sweeper{
			incarnation: id, ledger: ledger, jobs: jobs, sessions: w.sessions, natsConnected: w.backend.Bus.Connected,
			redisMayForget: w.cfg.AllowUnsafeRedis, log: w.log,
		},
	}
}

// ID returns the worker's id.
func (w *Worker) ID() string { return w.cfg.ID }

// Run works until ctx ends. It then takes no more jobs, gives back those that
// have not started, and lets the rest finish until the drain timeout or until
// hurry is closed. It leaves no sandbox behind but those of sessions that have not hibernated.
func (w *Worker) Run(ctx context.Context, hurry <-chan struct{}) error {
	w.log.Info("worker started", "group", w.cfg.Group, "slots", w.cfg.Slots, "memory_mb", w.cfg.MemoryMB)
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	loops.Go(func() { w.templates.KeepWarm(background) })
	loops.Go(func() { w.health.Watch(background) })
	loops.Go(func() { w.published.run(background) })

	var err error
	for mustSave := w.sessions.Count() > 0; (mustSave || ctx.Err() == nil) && err == nil; mustSave = false {
		err = w.newIncarnation().run(ctx, hurry)
	}
	stop()
	loops.Wait()
	err = errors.Join(err, w.close())
	w.log.Info("worker stopped")
	return err
}

// Prepare returns once a tenant's job could start at once in a template revision.
func (w *Worker) Prepare(ctx context.Context, revisionID, tenant string) error {
	return w.templates.Prepare(ctx, revisionID, tenant)
}

// Ready reports whether the worker can start jobs, and reach Redis and NATS.
func (w *Worker) Ready(ctx context.Context) error {
	if fault := w.health.Fault(); fault != nil {
		return fault
	}
	return w.backend.Ping(ctx)
}

// close also serves a worker that has opened only some of its parts.
func (w *Worker) close() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	if w.metrics != nil {
		w.metrics.stop()
	}
	if w.stopCalls != nil {
		w.stopCalls()
	}
	if w.sessions != nil {
		err = w.sessions.Close(ctx)
	}
	if w.images != nil {
		w.images.Close()
	}
	if w.pool != nil {
		err = errors.Join(err, w.pool.Close(ctx))
	}
	if w.machine != nil {
		err = errors.Join(err, w.machine.Close(ctx))
	}
	if w.backend != nil {
		w.backend.Close()
	}
	return errors.Join(err, w.lock.Close())
}
