//go:build linux

// Command dispatcher serves sandq's HTTP API.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/daemon"
	"github.com/sandq/sandq/internal/dispatcher"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/textfile"
	"github.com/sandq/sandq/internal/tlsfiles"
)

type settings struct {
	dispatcher.Config
	listen, file                 string
	tokenFile, certFile, keyFile string
}

func main() {
	s := settings{Config: dispatcher.DefaultConfig()}
	daemon.Main("dispatcher", "Serves sandq's HTTP API to callers who send a token. That in SANDQ_TOKEN is an admin's, who can make more.", s.declare, s.run)
}

func (s *settings) declare(flags *pflag.FlagSet) {
	daemon.BackendFlags(flags, &s.RedisURL, &s.NATSURL, &s.AllowUnsafeRedis)
	flags.StringVar(&s.listen, "listen", "127.0.0.1:7070", "the address to serve HTTP on")
	flags.StringVar(&s.file, "config", "", "the YAML file of templates and tenants")
	flags.StringVar(&s.tokenFile, "token-file", "", "a file with the admin's token, in place of SANDQ_TOKEN")
	flags.StringVar(&s.certFile, "tls-cert-file", "", "serve HTTPS with this PEM certificate chain, which is read again when it changes")
	flags.StringVar(&s.keyFile, "tls-key-file", "", "the certificate's PEM key")
	flags.StringVar(&s.NATSAccount, "nats-account", s.NATSAccount, "the daemons' NATS account, which tenants join if SANDQ_NATS_ISSUER_SEED is set")
	flags.DurationVar(&s.NATSGrant, "nats-grant", s.NATSGrant, "how long a tenant stays connected to NATS before its token is checked again")
	flags.StringVar(&s.PublicNATSURL, "public-nats-url", "", "the NATS address that callers are told (default: that of --nats-url)")
	flags.StringVar(&s.CacheDir, "cache-dir", s.CacheDir, "where images built from packages are kept")
	flags.DurationVar(&s.Retention, "retention", s.Retention, "how long final jobs, their output and unused blobs are kept")
	flags.Int64Var(&s.StorageMB, "storage-mb", 0, "the most that JetStream's streams may hold (default: up to 32 GiB)")
	flags.StringVar(&s.S3URL, "s3-url", "", dispatcher.S3URLUsage)
	flags.IntVar(&s.Replicas, "replicas", s.Replicas, "copies of each stream (default: as they are, and for new ones 3 in a NATS cluster)")
	flags.Int64Var(&s.MaxBlobMB, "max-blob-mb", s.MaxBlobMB, "the largest blob that a caller may upload")
	flags.IntVar(&s.MaxRequests, "max-requests", s.MaxRequests, "the most requests that one tenant may have open, waits and streams included")
	flags.DurationVar(&s.WorkerExpiry, "worker-expiry", s.WorkerExpiry, "the silence after which a worker is declared dead")
	flags.DurationVar(&s.SessionGrace, "session-grace", s.SessionGrace, "how long sessions wait for a dead worker to come back")
	dispatcher.DisuseFlags(flags, &s.Disuse)
}

func (s *settings) run(ctx context.Context, _ <-chan struct{}, t *telemetry.Telemetry) (err error) {
	if err := s.readSecrets(); err != nil {
		return err
	}
	var secure *tls.Config
	if s.certFile != "" || s.keyFile != "" {
		if secure, err = tlsfiles.Server(s.certFile, s.keyFile, t.Log); err != nil {
			return err
		}
	}
	file, err := template.LoadFile(s.file)
	if err != nil {
		return err
	}
	s.Templates, s.Tenants = file.Templates, file.Tenants
	service, err := dispatcher.Open(ctx, s.Config, t)
	if err != nil {
		return daemon.UnlessStopped(ctx, err)
	}
	defer service.Close()
	service.FollowFile(file)
	listener, err := net.Listen("tcp", s.listen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	t.Log.Info("dispatcher started", "address", listener.Addr().String(), "tls", secure != nil)
	return service.Serve(ctx, listener)
}

// readSecrets takes no flag's value as a secret, since anyone can list a process's arguments.
func (s *settings) readSecrets() (err error) {
	token := os.Getenv("SANDQ_TOKEN")
	if s.tokenFile != "" {
		data, err := os.ReadFile(s.tokenFile)
		if err == nil {
			data, err = textfile.Decode(data)
		}
		if err != nil {
			return fmt.Errorf("--token-file: %w", err)
		}
		token = strings.TrimSpace(string(data))
	} else if token == "" {
		return errors.New(`SANDQ_TOKEN is not set: set it to a secret, such as the output of "openssl rand -hex 24"`)
	}
	s.NATSIssuerSeed = strings.TrimSpace(os.Getenv("SANDQ_NATS_ISSUER_SEED"))
	s.Tokens, err = auth.NewTokens(map[string]string{auth.DefaultTenant: token})
	return err
}
