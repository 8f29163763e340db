// Package dispatcher admits jobs, serves the HTTP API, and keeps the ledger
// tidy. It has no state of its own, so any number may run, and any may die.
package dispatcher

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/telemetry"
)

// Service is all that a dispatcher does, apart from any protocol.
type Service struct {
	cfg       Config
	telemetry *telemetry.Telemetry
	log       *slog.Logger
	tracer    trace.Tracer
	metrics   *metrics

	backend *backend.Backend
	ledger  *queue.Ledger
	store   *results.Store
	blobs   blobs.Store

	keys        *auth.Keyring
	rates       rates
	usages      sync.Map // of *usage, by tenant
	closeAccess func()

	catalog *catalog
	gate    *gate
	workers workerLinks
	// name tells this dispatcher from the others.
	name string
	// outboxDue and eventsDue ask for a pass over the results and the events now.
	outboxDue, eventsDue chan struct{}
	// stopping is closed to end all waits and streams.
	stopping     chan struct{}
	stopWaits    func()
	stopUpkeep   context.CancelFunc
	upkeepRunner sync.WaitGroup
}

// Open connects, waiting for Redis and NATS if it must, and starts the upkeep.
func Open(ctx context.Context, cfg Config, t *telemetry.Telemetry) (*Service, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	b, err := backend.Connect(ctx, backend.Config{
		RedisURL: cfg.RedisURL, NATSURL: cfg.NATSURL, AllowUnsafeRedis: cfg.AllowUnsafeRedis, Name: "sandq-dispatcher",
	}, t.Log)
	if err != nil {
		return nil, err
	}
	s := &Service{
		cfg: cfg, telemetry: t, log: t.Log, tracer: t.Tracer,
		backend: b, ledger: b.Ledger, store: b.Results, blobs: b.Blobs,
		catalog: newCatalog(cfg, b, t.Log), gate: new(gate), workers: newWorkerLinks(b.Results), name: api.NewID(),
		outboxDue: make(chan struct{}, 1), eventsDue: make(chan struct{}, 1), stopping: make(chan struct{}),
	}
	s.keys = auth.NewKeyring(cfg.Tokens, b.Ledger, time.Now)
	s.stopWaits = sync.OnceFunc(func() { close(s.stopping) })
	trouble := telemetry.Trouble{Log: s.log, What: "set up Redis and JetStream"}
	err = retry.While(ctx, backend.Passing, func() error {
		err := s.setUp(ctx)
		if backend.Passing(err) {
			trouble.Note(err)
		}
		return err
	})
	if err != nil {
		b.Close()
		return nil, fmt.Errorf("set up Redis and JetStream: %w", err)
	}
	if err := s.openAccess(); err != nil {
		b.Close()
		return nil, err
	}
	s.metrics = newMetrics(t, s.gate)
	s.startUpkeep()
	return s, nil
}

func (s *Service) setUp(ctx context.Context) error {
	if err := s.store.EnsureStreams(ctx, s.cfg.streams()); err != nil {
		return err
	}
	if err := s.ledger.KeepTemplates(ctx, s.catalog.names()); err != nil {
		return err
	}
	if err := s.ledger.SetShares(ctx, s.cfg.shares()); err != nil {
		return err
	}
	if err := s.keys.Refresh(ctx); err != nil {
		return err
	}
	if err := s.watchRedis(ctx); err != nil {
		return err
	}
	return s.watchStreams(ctx)
}

// Close stops the upkeep and disconnects. No call may be under way.
func (s *Service) Close() {
	s.stopWaits()
	s.closeAccess()
	s.stopUpkeep()
	s.upkeepRunner.Wait()
	s.workers.close()
	s.backend.Close()
}
