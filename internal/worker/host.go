//go:build linux

package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/runner/machine"
)

// With less free disk than this no job starts, because its writes would soon fail.
const exhaustedDiskMB = 32

func diskBelow(dir string, megabytes int64) bool {
	free, err := hostfs.FreeBytes(dir)
	return err == nil && free < megabytes<<20
}

func checkDisk(dir string) error {
	if diskBelow(dir, exhaustedDiskMB) {
		return errors.New("the worker's disk is full")
	}
	return nil
}

func checkHost(ctx context.Context, cfg *Config, m *machine.Machine) error {
	if err := checkDisk(cfg.Dir); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return m.Ping(ctx)
}

// probeRuntimes fails if none of them can make a sandbox. While one can, the failures
// of another count against the jobs that need it.
func probeRuntimes(ctx context.Context, m *machine.Machine, runtimes []string) (fault error) {
	for _, runtime := range runtimes {
		err := m.Probe(ctx, runtime)
		if err == nil {
			return nil
		}
		fault = cmp.Or(fault, fmt.Errorf("no sandbox can start: %w", err))
	}
	return fault
}

// socketMadeAfter tells when containerd was started, since each start makes its socket anew.
func socketMadeAfter(path string, t time.Time) bool {
	socket, err := os.Stat(path)
	return err == nil && socket.ModTime().After(t) && !socket.ModTime().After(time.Now())
}

// countLeaks counts the sandboxes that are on the machine at two looks, and have no owner in between.
func countLeaks(ctx context.Context, m *machine.Machine, owners ...func() (ids []string)) (int, error) {
	found, err := m.Sandboxes(ctx)
	if err != nil {
		return 0, err
	}
	for _, owner := range owners {
		owned := owner()
		found = slices.DeleteFunc(found, func(id string) bool { return slices.Contains(owned, id) })
	}
	if len(found) == 0 {
		return 0, nil
	}
	still, err := m.Sandboxes(ctx)
	return len(slices.DeleteFunc(found, func(id string) bool { return !slices.Contains(still, id) })), err
}
