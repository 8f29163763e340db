//go:build linux

package worker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"

	"github.com/sandq/sandq/internal/hostfs"
)

// RemoveLeftovers removes the sessions, sandboxes and images that a worker has left on this machine, and returns
// how many sessions there were. It needs neither Redis nor NATS. The worker must not be running.
func RemoveLeftovers(ctx context.Context, cfg Config, log *slog.Logger) (sessions int, err error) {
	if _, err := os.Stat(cfg.Dir); errors.Is(err, fs.ErrNotExist) {
		return 0, fmt.Errorf("no worker has used %s: give the --dir that it ran with", cfg.Dir)
	}
	if err := cfg.validateMachine(); err != nil {
		return 0, err
	}
	lock, err := cfg.identify()
	if errors.Is(err, hostfs.ErrLocked) {
		return 0, fmt.Errorf("the worker of %s is running: stop it first", cfg.Dir)
	}
	if err != nil {
		return 0, err
	}
	defer lock.Close()
	m, err := cfg.openMachine(ctx, log)
	if err != nil {
		return 0, err
	}
	for _, session := range m.Sessions() {
		err = errors.Join(err, session.Destroy(ctx))
	}
	images, listErr := m.StoredImages(ctx)
	for _, image := range images {
		err = errors.Join(err, m.RemoveImage(ctx, image.ID))
	}
	return len(m.Sessions()), errors.Join(err, listErr, m.Close(ctx))
}
