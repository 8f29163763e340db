//go:build linux

package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
)

// A worker's back ends.
const (
	BackendContainerd = "containerd"
	// BackendProcess runs only templates whose runtime is process, and isolates nothing.
	BackendProcess = "process"
)

// validateBackend checks what the back end needs of this machine.
func (c *Config) validateBackend() error {
	switch {
	case c.Backend == BackendProcess:
		c.Socket = ""
		return nil
	case c.Backend != BackendContainerd:
		return fmt.Errorf("--backend is %q, but must be containerd or process", c.Backend)
	case os.Geteuid() != 0:
		return errors.New("a worker must run as root, because it makes containers, cgroups and loop devices: start it with sudo")
	}
	_, err := machine.FindMkfs()
	return err
}

func (c *Config) openRunner(ctx context.Context, log *slog.Logger) (*machine.Machine, error) {
	cfg := machine.Config{Socket: c.Socket, Snapshotter: c.Snapshotter, WorkerID: c.ID, Dir: filepath.Join(c.Dir, "runner"), Guest: c.Guest}
	if c.Backend == BackendProcess {
		// Neither back end could clean up after the other, so each has its own folder.
		cfg.Process, cfg.Dir = true, filepath.Join(c.Dir, "process")
		log.Warn("NO ISOLATION: jobs run as ordinary processes of this user, and can read and change all that it can, including this worker's secrets",
			"backend", c.Backend, "isolation", "none", "uid", os.Geteuid())
	}
	return machine.Open(ctx, cfg)
}

// hold is that of images, but gives the process back end the image that it does not need.
func (s *stock) hold(ctx context.Context, pinned image.Pinned, beforeWait func()) (_ *runner.Image, release func(), err error) {
	if s.worker.cfg.Backend == BackendProcess {
		return new(runner.Image), func() {}, nil
	}
	return s.images.hold(ctx, pinned, beforeWait)
}

func (s *stock) holdWarm(pinned image.Pinned) (_ *runner.Image, release func()) {
	if s.worker.cfg.Backend == BackendProcess {
		return new(runner.Image), func() {}
	}
	return s.images.holdWarm(pinned)
}

func (s *stock) noteKind(pinned image.Pinned, key string) {
	if s.worker.cfg.Backend != BackendProcess {
		s.images.noteKind(pinned, key)
	}
}
