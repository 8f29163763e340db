//go:build linux

package machine

import (
	"cmp"
	"context"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

const (
	probeDiskMB         = 16
	probeTimeout        = time.Minute
	probeDestroyTimeout = 10 * time.Second
)

// Probe makes a sandbox with a template's runtime, stages a job there, and destroys it. Its image is
// empty, so a failure is the fault of the machine or the runtime. Calls must not overlap.
func (m *Machine) Probe(ctx context.Context, runtime string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := m.destroyProbe(ctx); err != nil {
		return err
	}
	image, release, err := m.backend.images().Empty(ctx)
	if err != nil {
		return err
	}
	defer release()
	sandbox := m.NewSandboxOn(runtime, image, probeDiskMB)
	m.probe.Store(&sandbox)
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeDestroyTimeout)
		defer cancel()
		err = cmp.Or(err, m.destroyProbe(ctx))
	}()
	if err := sandbox.Start(ctx); err != nil {
		return err
	}
	return sandbox.Stage(ctx, &runner.Job{
		Command: func(string) []string { return []string{"true"} },
		Limits:  api.Limits{TimeoutS: 1, CPUs: 1, MemoryMB: 64, DiskMB: probeDiskMB, PIDs: 16},
	})
}

// destroyProbe keeps a sandbox that it fails to destroy, for the next call.
func (m *Machine) destroyProbe(ctx context.Context) error {
	sandbox := m.probe.Load()
	if sandbox == nil {
		return nil
	}
	if err := (*sandbox).Destroy(ctx); err != nil {
		return err
	}
	m.probe.Store(nil)
	return nil
}
