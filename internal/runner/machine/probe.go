//go:build linux

package machine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

const probeDiskMB = 16

// Probe makes a sandbox with a template's runtime, stages a job there, and destroys it.
// Its image is empty, so a failure is the fault of the machine or the runtime. Calls must not overlap.
func (r *Machine) Probe(ctx context.Context, runtime string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()
	if err := r.destroyProbe(ctx); err != nil {
		return err
	}
	empty := new(runner.Image)
	if !r.process {
		// The garbage collector takes the image once the lease and the sandbox are gone.
		leased, release, err := r.client.WithLease(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = release(context.WithoutCancel(leased)) }() // else it expires
		empty.Snapshot = "probe-" + api.NewID()
		if err := r.remap(leased, empty.Snapshot, "", nil); err != nil {
			return fmt.Errorf("make an empty image: %w", err)
		}
	}
	s := r.NewSandboxOn(runtime, empty, probeDiskMB).(*Sandbox)
	r.probe.Store(s)
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		err = cmp.Or(err, r.destroyProbe(ctx))
	}()
	if err := s.Start(ctx); err != nil {
		return err
	}
	return s.Stage(ctx, &runner.Job{
		Command: func(string) []string { return []string{"true"} },
		Limits:  api.Limits{TimeoutS: 1, CPUs: 1, MemoryMB: 64, DiskMB: probeDiskMB, PIDs: 16},
	})
}

// destroyProbe keeps a sandbox that it fails to destroy for the next call.
func (r *Machine) destroyProbe(ctx context.Context) error {
	if s := r.probe.Load(); s != nil {
		if err := s.Destroy(ctx); err != nil {
			return err
		}
		r.probe.Store(nil)
	}
	return nil
}
