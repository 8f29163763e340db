//go:build linux

package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/sandq/sandq/internal/hostfs"
)

// With less free disk than this no job starts, because its writes would soon fail.
const exhaustedDiskMB = 32

func (w *Worker) diskBelow(megabytes int64) bool {
	free, err := hostfs.FreeBytes(w.cfg.Dir)
	return err == nil && free < megabytes<<20
}

// containerdStartedAfter goes by the socket, which each start makes anew.
func (w *Worker) containerdStartedAfter(t time.Time) bool {
	socket, err := os.Stat(w.cfg.Socket)
	return err == nil && socket.ModTime().After(t) && !socket.ModTime().After(time.Now())
}

func (w *Worker) newHealth() *health {
	return &health{
		glance: w.checkMachine, probe: w.probeRuntimes, pause: w.capacity.pause, log: w.log,
		suspicion: make(signal, 1), questions: make(chan chan error),
	}
}

func (w *Worker) checkMachine(ctx context.Context) error {
	if w.diskBelow(exhaustedDiskMB) {
		return errors.New("the worker's disk is full")
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return w.runner.Ping(ctx)
}

// probeRuntimes fails if none of the runtimes that the group's templates use can make a sandbox.
// While one can, the failures of another are held against the jobs that need it.
func (w *Worker) probeRuntimes(ctx context.Context) (fault error) {
	for _, runtime := range w.stock.runtimes(ctx) {
		err := w.runner.Probe(ctx, runtime)
		if err == nil {
			return nil
		}
		fault = cmp.Or(fault, fmt.Errorf("no sandbox can start: %w", err))
	}
	return fault
}
