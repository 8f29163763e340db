//go:build linux

package devstack

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/runner/machine"
)

const containerdConfig = `version = 2
root = %q
state = %q
disabled_plugins = [
  "io.containerd.grpc.v1.cri",
  "io.containerd.cri.v1.images",
  "io.containerd.cri.v1.runtime",
  "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper",
  "io.containerd.snapshotter.v1.zfs",
]
[grpc]
  address = %q
`

// Containerd describes a private containerd.
type Containerd struct {
	// Dir is absolute, and holds images and snapshots.
	Dir string
}

// stateDir is not inside Dir, because a socket's path must be short, and a
// sandbox's unprivileged root must be able to reach its own root folder.
func (c Containerd) stateDir() string {
	sum := sha256.Sum256([]byte(c.Dir))
	return fmt.Sprintf("/run/sandq/%x", sum[:6])
}

// Socket returns where it listens.
func (c Containerd) Socket() string { return filepath.Join(c.stateDir(), "containerd.sock") }

// Start starts the daemon. Sandboxes that an earlier one left running are its own again.
func (c Containerd) Start(ctx context.Context) (*Process, error) {
	state := c.stateDir()
	if err := errors.Join(os.MkdirAll(c.Dir, 0o700), os.MkdirAll(state, 0o711), os.Chmod(state, 0o711), os.Chmod(filepath.Dir(state), 0o711)); err != nil {
		return nil, err
	}
	var stat unix.Statfs_t
	if unix.Statfs(c.Dir, &stat) == nil && stat.Type == unix.OVERLAYFS_SUPER_MAGIC {
		return nil, fmt.Errorf("%s is on an overlay file system, which cannot hold images: choose a folder on a real disk or a volume with --dir", c.Dir)
	}
	config := filepath.Join(c.Dir, "config.toml")
	if err := hostfs.WriteFile(config, 0o600, fmt.Appendf(nil, containerdConfig, filepath.Join(c.Dir, "root"), state, c.Socket())); err != nil {
		return nil, err
	}
	cmd := exec.Command("containerd", "--config", config, "--log-level", "warn")
	return StartProcess(ctx, cmd, filepath.Join(c.Dir, "containerd.log"), func(ctx context.Context) error {
		_, err := machine.ContainerdVersion(ctx, c.Socket())
		return err
	})
}

// RemoveState removes the stopped daemon's run-time folder. It never descends
// into a sandbox that is left, whose files the next start needs to reclaim it.
func (c Containerd) RemoveState() error {
	if left := c.sweepShims(); left > 0 {
		return fmt.Errorf("%d sandboxes are left under %s: start the stack again, which takes over those of sessions and removes the others", left, c.stateDir())
	}
	if err := os.RemoveAll(c.stateDir()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
