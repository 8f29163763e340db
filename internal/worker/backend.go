//go:build linux

package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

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

func (c *Config) openMachine(ctx context.Context, log *slog.Logger) (*machine.Machine, error) {
	cfg := machine.Config{
		Socket: c.Socket, Snapshotter: c.Snapshotter, WorkerID: c.ID, Dir: filepath.Join(c.Dir, "runner"), Guest: c.Guest,
		MinFreeDiskBytes: c.MinFreeDiskMB << 20,
	}
	if c.Backend == BackendProcess {
		// Neither back end could clean up after the other, so each has its own folder.
		cfg.Process, cfg.Dir = true, filepath.Join(c.Dir, "process")
		log.Warn("NO ISOLATION: jobs run as ordinary processes of this user, and can read and change all that it can, including this worker's secrets",
			"backend", c.Backend, "isolation", "none", "uid", os.Geteuid())
	}
	return machine.Open(ctx, cfg)
}
