// Package dispatcher wires up a dispatcher: control, the protocols over it, and the upkeep
// behind it. A dispatcher has no state of its own, so any number may run, and any may die.
package dispatcher

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/dispatcher/catalog"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/dashboard"
	"github.com/sandq/sandq/internal/dispatcher/fleetstatus"
	"github.com/sandq/sandq/internal/dispatcher/httpapi"
	"github.com/sandq/sandq/internal/dispatcher/joboutput"
	"github.com/sandq/sandq/internal/dispatcher/router"
	"github.com/sandq/sandq/internal/dispatcher/sandboxfusion"
	"github.com/sandq/sandq/internal/dispatcher/upkeep"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/workerrpc"
)

// protocols lists what a dispatcher serves. A new protocol is one more line here.
func protocols(c *control.Control, workers *workerrpc.Client, metrics http.Handler) []router.Protocol {
	return []router.Protocol{
		httpapi.New(c, workers, metrics),
		sandboxfusion.New(c),
		dashboard.New(),
	}
}

// Service is a running dispatcher.
type Service struct {
	router   *router.Router
	catalog  *catalog.Catalog
	reloader *reloader
	// endWaits ends all waits and streams.
	endWaits func()
	// stops end what was started. Close calls the last one first.
	stops []func()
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
	stopping := make(chan struct{})
	s := &Service{endWaits: sync.OnceFunc(func() { close(stopping) }), stops: []func(){b.Close}}
	if err := s.start(ctx, cfg, b, stopping, t); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Service) start(ctx context.Context, cfg Config, b *backend.Backend, stopping <-chan struct{}, t *telemetry.Telemetry) error {
	output := joboutput.NewReader(b.Results, b.Blobs)
	images := catalog.NewImageStore(b.Ledger, b.Blobs, output, cfg.CacheDir, t.Log)
	s.catalog = catalog.New(cfg.Templates, images, b.Ledger.Templates, b.Ledger.Imports, t.Log)
	capacity := new(fleetstatus.Capacity)
	census := fleetstatus.NewCensus(b.Ledger, capacity, s.catalog.Groups)
	publisher := upkeep.NewPublisher(b.Ledger, b.Bus, b.Results, output)
	keyring := auth.NewKeyring(cfg.Tokens, b.Ledger.Tokens, time.Now)
	quotas := control.NewQuotas(cfg.Tenants)
	workers := workerrpc.NewClient(b.Bus.Dial, t.Log)
	s.onClose(workers.Close)

	c := control.New(control.Deps{
		Access: control.NewAccess(keyring, quotas, t.Log, cfg.AuditLevel), Quotas: quotas, Keyring: keyring,
		Ledger: b.Ledger, Results: b.Results, Nudge: b.Bus.Nudge, Blobs: b.Blobs, Output: output, Workers: workers,
		Catalog: s.catalog, ImageStore: images, Capacity: capacity, Census: census, Publisher: publisher,
		Telemetry: t, Ping: b.Ping, Stopping: stopping,
		Retention: cfg.Retention, Disuse: cfg.Disuse, MaxBlobBytes: cfg.MaxBlobMB << 20, SpoolDir: cfg.CacheDir,
		NATS: control.NATSAccess{URL: cmp.Or(cfg.PublicNATSURL, cfg.NATSURL), ByToken: cfg.NATSIssuerSeed != "", Grant: cfg.NATSGrant},
	})
	s.router = router.New(c.Access, cfg.MaxRequests, t, protocols(c, workers, t.Metrics)...)
	s.reloader = &reloader{catalog: s.catalog, quotas: quotas, ledger: b.Ledger, log: t.Log}

	bucket, _ := cfg.bucket() // it has been validated
	useBucket := func(ctx context.Context) error { return b.Blobs.Objects.UseBucket(ctx, bucket) }
	stores := upkeep.Stores{
		Ledger: b.Ledger, JetStream: b.Bus.JetStream, Catalog: s.catalog, Capacity: capacity, Log: t.Log,
		Retention: cfg.Retention, StorageBytes: cfg.StorageMB << 20, Replicas: cfg.Replicas,
	}
	if err := setUp(ctx, t.Log, stores.EnsureStreams, useBucket, s.reloader.tellLedger, keyring.Refresh, b.Ledger.Snapshots.IndexOld, stores.Measure); err != nil {
		return fmt.Errorf("set up the stores: %w", err)
	}
	if cfg.NATSIssuerSeed != "" {
		stop, err := serveNATSLogins(cfg, b.Bus, c.Tokens)
		if err != nil {
			return err
		}
		s.onClose(stop)
	}

	s.catalog.Start()
	s.onClose(s.catalog.Close)
	s.onClose(census.ExportMetrics(t))
	reaper := upkeep.Reaper{
		Ledger: b.Ledger, Objects: b.Blobs.Objects, Nudge: b.Bus.Nudge, Log: t.Log, Meter: t.Meter,
		WorkerExpiry: cfg.WorkerExpiry, SessionGrace: cfg.SessionGrace, Retention: cfg.Retention,
	}
	s.onClose(upkeep.Start(t.Log, slices.Concat(reaper.Passes(), publisher.Passes(), stores.Passes(), []upkeep.Pass{
		{What: "sample the fleet", Every: fleetstatus.SampleInterval, Run: census.Sample},
		{What: "read the tokens", Every: auth.RefreshInterval, Run: func(ctx context.Context) error {
			return cmp.Or(keyring.Refresh(ctx), keyring.Unreadable())
		}},
	})))
	return nil
}

// setUp takes the steps in order, and starts again while Redis or NATS is away.
func setUp(ctx context.Context, log *slog.Logger, steps ...func(context.Context) error) error {
	trouble := telemetry.Trouble{Log: log, What: "set up Redis and JetStream"}
	return retry.While(ctx, backend.Temporary, func() error {
		for _, step := range steps {
			err := step(ctx)
			if backend.Temporary(err) {
				trouble.Note(err)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// serveNATSLogins answers NATS about tenants who connect with their tokens.
func serveNATSLogins(cfg Config, conn *bus.Conn, tokens *control.Tokens) (stop func(), err error) {
	issuer, err := bus.ParseIssuer(cfg.NATSIssuerSeed)
	if err != nil {
		return nil, err
	}
	return conn.ServeCallout(bus.Callout{Issuer: issuer, Account: cfg.NATSAccount, Grant: tokens.GrantNATS})
}

func (s *Service) onClose(stop func()) { s.stops = append(s.stops, stop) }

// FollowFile reloads the file that the service was opened with when its content
// changes, and on SIGHUP. It may be called once.
func (s *Service) FollowFile(opened *template.File) {
	if opened != nil {
		s.onClose(s.reloader.follow(opened))
	}
}

// AwaitTemplate returns the id of a template's revision, once it has one.
func (s *Service) AwaitTemplate(ctx context.Context, name string) (string, error) {
	return s.catalog.Await(ctx, name)
}

// Serve answers HTTP until ctx ends. It then ends all waits and streams, which
// clients resume elsewhere, and lets other requests finish.
func (s *Service) Serve(ctx context.Context, listener net.Listener) error {
	return s.router.Serve(ctx, listener, s.endWaits)
}

// Close stops the upkeep and disconnects. No call may be under way.
func (s *Service) Close() {
	s.endWaits()
	for _, stop := range slices.Backward(s.stops) {
		stop()
	}
}
