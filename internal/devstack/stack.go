//go:build linux

package devstack

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/template"
)

// Config is a stack's settings.
type Config struct {
	// Dir holds all its data. One stack can use it at a time.
	Dir       string
	Templates map[string]template.Template
	// Listen is HOST or HOST:PORT, where other machines can reach the stack. The
	// port is the API's. If it is empty, only this machine can.
	Listen string
	// Backend is the worker's, and containerd if empty. See fitTemplates.
	Backend string
	// Slots follows the CPUs if it is 0, and Guest is found beside this program if empty.
	Slots int
	Guest string
	// Tenants has the tokens of any tenants other than the default one.
	Tenants map[string]string
	// File, unless nil, is where Templates and Shares came from. They follow its changes.
	File *template.File
	// Shares has tenants' weights and caps.
	Shares map[string]template.Tenant
	// ImageCacheMB is the worker's, and follows the free disk if it is 0.
	ImageCacheMB int64
	// These are the daemons' settings of the same names. Each has its default if it is zero.
	StorageMB, MaxBlobMB, MemoryMB, SessionMemoryMB int64
	S3URL                                           string
	Retention, CheckpointInterval                   time.Duration
	Disuse                                          queue.Disuse
	MaxSessions                                     int
	Log                                             *slog.Logger
}

// Stack is a running stack.
type Stack struct {
	client.DevConnection
	// Socket is its containerd's.
	Socket string
	// Remote is how other machines reach it, if it listens for them.
	Remote client.DevConnection

	place  place
	cfg    Config
	hurry  <-chan struct{}
	failed chan error
	// undo is run backwards by Stop.
	undo []func() error
}

// Start returns once a job can run. Its error is hostfs.ErrLocked if another
// stack uses the folder.
func Start(ctx context.Context, cfg Config) (_ *Stack, err error) {
	if cfg.Slots < 0 {
		return nil, errors.New("--slots must be at least 1")
	}
	if err := RequireFor(cfg.Backend, cfg.Guest); err != nil {
		return nil, err
	}
	if err := cfg.fitTemplates(); err != nil {
		return nil, err
	}
	if cfg.Dir, err = filepath.Abs(cfg.Dir); err != nil {
		return nil, err
	}
	s := &Stack{cfg: cfg, failed: make(chan error, 1)}
	if s.place, err = parseListen(cfg.Listen); err != nil {
		return nil, err
	}
	if err := s.start(ctx); err != nil {
		now := make(chan struct{})
		close(now)
		return nil, errors.Join(err, s.Stop(now))
	}
	return s, nil
}

// Failed gets an error if a part of the stack ends by itself.
func (s *Stack) Failed() <-chan error { return s.failed }

// Stop stops everything. Running jobs get a few seconds, or until hurry is closed.
func (s *Stack) Stop(hurry <-chan struct{}) (err error) {
	s.hurry = hurry
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo())
	}
	s.undo = nil
	return err
}

func (s *Stack) onStop(undo func()) {
	s.undo = append(s.undo, func() error {
		undo()
		return nil
	})
}

func (s *Stack) fail(err error) {
	select {
	case s.failed <- err:
	default:
	}
}

func (s *Stack) path(name string) string { return filepath.Join(s.cfg.Dir, name) }

func (s *Stack) start(ctx context.Context) error {
	if err := os.MkdirAll(s.cfg.Dir, 0o700); err != nil {
		return err
	}
	lock, err := hostfs.TryLock(s.path("lock"))
	if err != nil {
		return err
	}
	s.undo = append(s.undo, lock.Close)
	own, err := loadIdentity(s.path("identity.json"), s.place.host, s.place.port)
	if err != nil {
		return err
	}
	if err := s.startServers(ctx, own); err != nil {
		return err
	}
	service, err := s.startDispatcher(ctx, own)
	if err != nil {
		return err
	}
	w, err := s.startWorker(ctx)
	if err != nil {
		return err
	}
	if t := s.cfg.Templates[api.DefaultTemplate]; t.Group == WorkerGroup(s.cfg.Backend) && t.Pool.Min > 0 {
		revision, err := service.AwaitTemplate(ctx, api.DefaultTemplate)
		if err != nil {
			return err
		}
		if err := w.Prepare(ctx, revision, auth.DefaultTenant); err != nil {
			return fmt.Errorf("%w; \"sandq doctor\" may say why", err)
		}
	}
	s.undo = append(s.undo, func() error { return os.Remove(s.path(client.DevConnectionFile)) })
	return writeJSON(s.path(client.DevConnectionFile), s.DevConnection)
}
