//go:build linux

package devstack

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/daemon"
	"github.com/sandq/sandq/internal/dispatcher"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/worker"
)

const drainTimeout = 10 * time.Second

func (s *Stack) startServers(ctx context.Context, own *identity) error {
	redis := Redis{Dir: s.path("redis"), Host: s.place.host, Port: own.RedisPort, Password: own.RedisPassword}
	if err := s.supervise(redis.Start(ctx)); err != nil {
		return err
	}
	nats := NATS{Dir: s.path("nats"), Host: s.place.host, Port: own.NATSPort, Token: own.NATSToken, Callout: true}
	stop, err := nats.Start()
	if err != nil {
		return err
	}
	s.onStop(stop)
	s.RedisURL, s.NATSURL = redis.URL(), nats.URL()
	if s.cfg.Backend == worker.BackendProcess {
		return nil
	}
	containerd := Containerd{Dir: s.path("containerd")}
	s.undo = append(s.undo, containerd.RemoveState)
	s.Socket = containerd.Socket()
	return s.supervise(containerd.Start(ctx))
}

func (s *Stack) supervise(p *Process, err error) error {
	if err != nil {
		return err
	}
	var watcher sync.WaitGroup
	watcher.Go(func() {
		<-p.Done()
		s.fail(p.Err())
	})
	s.onStop(func() {
		p.Stop()
		watcher.Wait()
	})
	return nil
}

func (s *Stack) telemetry(ctx context.Context, service string) (*telemetry.Telemetry, error) {
	t, err := telemetry.New(ctx, service, s.cfg.Log)
	if err == nil {
		s.onStop(func() { daemon.Flush(t) })
	}
	return t, err
}

// background runs a part until Stop ends its context.
func (s *Stack) background(run func(context.Context) error) {
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() {
		err := run(ctx)
		if ctx.Err() == nil {
			s.fail(err)
			err = nil
		}
		done <- err
	}()
	s.undo = append(s.undo, func() error {
		stop()
		return <-done
	})
}

func (s *Stack) startDispatcher(ctx context.Context, own *identity) (*dispatcher.Service, error) {
	t, err := s.telemetry(ctx, "sandq-dispatcher")
	if err != nil {
		return nil, err
	}
	free, err := hostfs.FreeBytes(s.cfg.Dir)
	if err != nil {
		return nil, err
	}
	cfg := dispatcher.DefaultConfig()
	cfg.RedisURL, cfg.NATSURL, cfg.Templates, cfg.Tenants = s.RedisURL, s.NATSURL, s.cfg.Templates, s.cfg.Shares
	cfg.PublicNATSURL = s.place.remote(s.DevConnection).NATSURL
	cfg.StorageMB = cmp.Or(s.cfg.StorageMB, max(min(bus.DefaultStorageBytes, free/2)>>20, 256))
	cfg.S3URL, cfg.Retention, cfg.MaxBlobMB = s.cfg.S3URL, cmp.Or(s.cfg.Retention, cfg.Retention), cmp.Or(s.cfg.MaxBlobMB, cfg.MaxBlobMB)
	cfg.Disuse = cmp.Or(s.cfg.Disuse, cfg.Disuse)
	cfg.NATSIssuerSeed, cfg.AuditLevel = NATS{Token: own.NATSToken}.Issuer().Seed, slog.LevelDebug
	if cfg.Tokens, err = own.tokens(s.cfg.Tenants); err != nil {
		return nil, err
	}
	service, err := dispatcher.Open(ctx, cfg, t)
	if err != nil {
		return nil, err
	}
	s.onStop(service.Close)
	service.FollowFile(s.cfg.File)
	listener, err := listen(s.place.host, own.HTTPPort)
	if err != nil {
		return nil, err
	}
	s.URL, s.Token = "http://"+address(s.place.host, own.HTTPPort), own.Token
	s.Remote = s.place.remote(s.DevConnection)
	s.background(func(ctx context.Context) error { return service.Serve(ctx, listener) })
	return service, nil
}

func (s *Stack) startWorker(ctx context.Context) (*worker.Worker, error) {
	t, err := s.telemetry(ctx, "sandq-worker")
	if err != nil {
		return nil, err
	}
	cfg := worker.DefaultConfig()
	cfg.RedisURL, cfg.NATSURL, cfg.Socket, cfg.Guest = s.RedisURL, s.NATSURL, s.Socket, s.cfg.Guest
	cfg.Dir, cfg.Slots, cfg.DrainTimeout = s.path("worker"), cmp.Or(s.cfg.Slots, cfg.Slots), drainTimeout
	cfg.ImageCacheMB, cfg.SessionsOnStop = s.cfg.ImageCacheMB, worker.EndSessions
	cfg.MemoryMB, cfg.SessionMemoryMB = cmp.Or(s.cfg.MemoryMB, cfg.MemoryMB), s.cfg.SessionMemoryMB
	cfg.MaxSessions, cfg.CheckpointInterval = cmp.Or(s.cfg.MaxSessions, cfg.MaxSessions), cmp.Or(s.cfg.CheckpointInterval, cfg.CheckpointInterval)
	cfg.Backend = cmp.Or(s.cfg.Backend, cfg.Backend)
	w, err := worker.Open(ctx, cfg, t)
	if err != nil {
		return nil, err
	}
	s.background(func(ctx context.Context) error {
		hurry, done := make(chan struct{}), make(chan struct{})
		defer close(done)
		defer context.AfterFunc(ctx, func() {
			select {
			case <-s.hurry:
				close(hurry)
			case <-done:
			}
		})()
		return w.Run(ctx, hurry)
	})
	return w, nil
}
