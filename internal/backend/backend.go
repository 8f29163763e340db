// Package backend connects a daemon to the Redis and NATS of its fleet.
package backend

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"

	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/telemetry"
)

// Config says where the fleet's servers are.
type Config struct {
	RedisURL, NATSURL string
	// AllowUnsafeRedis accepts settings under which the promises do not hold.
	AllowUnsafeRedis bool
	// Name is what NATS shows for the connection.
	Name string
}

// Backend is a daemon's connections.
type Backend struct {
	Ledger  *queue.Ledger
	Bus     *bus.Conn
	Results *results.Store
	Blobs   blobs.Store
}

// Temporary reports whether an error is an outage of Redis, NATS or the S3 store.
func Temporary(err error) bool {
	return queue.Temporary(err) || errors.Is(err, bus.ErrUnavailable) || errors.Is(err, blobs.ErrBucketUnavailable)
}

// Connect waits for servers that are not up yet, and fails at once for a wrong
// address format, password, certificate or setting.
func Connect(ctx context.Context, cfg Config, log *slog.Logger) (*Backend, error) {
	b := new(Backend)
	trouble := telemetry.Trouble{Log: log, What: "reach Redis and NATS"}
	err := retry.While(ctx, Temporary, func() error {
		err := b.connect(ctx, cfg, log)
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			return errors.New(err.Error() + "; use a host name that the certificate has, and name its authority in the URL, as ?ca_file=PATH")
		}
		if err == nil || Temporary(err) {
			trouble.Note(err)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	b.Results = results.NewStore(b.Bus, log)
	b.Blobs = blobs.Store{Records: b.Ledger.Blobs, Objects: blobs.NewObjects(b.Ledger, b.Bus.JetStream)}
	return b, nil
}

func (b *Backend) connect(ctx context.Context, cfg Config, log *slog.Logger) (err error) {
	if b.Ledger, err = queue.Open(ctx, cfg.RedisURL); err != nil {
		return err
	}
	err = b.Ledger.Server.CheckSettings(ctx)
	if unsafe, ok := errors.AsType[*queue.UnsafeError](err); ok && cfg.AllowUnsafeRedis {
		log.Warn("Redis can forget accepted jobs and claims", "faults", unsafe.Faults)
		err = nil
	}
	if err == nil {
		b.Bus, err = bus.Open(cfg.NATSURL, cfg.Name, log)
	}
	if err != nil {
		b.Ledger.Close()
	}
	return err
}

// Ping reports whether both servers answer.
func (b *Backend) Ping(ctx context.Context) error {
	return errors.Join(b.Ledger.Ping(ctx), b.Bus.Ping(ctx))
}

// Close disconnects.
func (b *Backend) Close() {
	b.Blobs.Objects.Close()
	b.Bus.Close()
	b.Ledger.Close()
}
