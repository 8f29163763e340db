//go:build linux

package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/warmpool"
)

// maxLeases is how many sandboxes a job tries before it counts a setback.
const maxLeases = 3

// hopeless is a failure to start that every worker would meet again.
type hopeless struct{ cause *api.Error }

func (h hopeless) Error() string { return h.cause.Error() }

// readyJob is a job that only needs its claim.
type readyJob struct {
	spec        *queue.Spec
	revision    *template.Revision
	limits      api.Limits
	inputs      *inputs
	imageDigest string
	kind        warmpool.Kind[runner.Sandbox]
	// A job has a lease or, in a session, a turn.
	lease *lease
	turn  *turn
	// releaseImage comes after the lease's end, so that the image has no sandbox in use.
	releaseImage func()
}

// cell is where a job is staged.
type cell interface {
	Restage(context.Context, *runner.Job) error
	Run(context.Context, runner.Streams) (runner.Outcome, error)
	Files() runner.Files
}

func (r *readyJob) cell() cell {
	if r.turn != nil {
		return r.turn
	}
	return r.lease.Sandbox
}

// close gives back all that the job held. A sandbox in doubt is destroyed.
func (r *readyJob) close(doubt bool) {
	if r.lease != nil && doubt {
		r.lease.Discard()
	} else if r.lease != nil {
		r.lease.Release()
	}
	if r.turn != nil {
		r.turn.close()
	}
	if r.releaseImage != nil {
		r.releaseImage()
	}
	r.inputs.release()
}

// prepare does all that comes before the claim. Its error is hopeless, errCrowded, an
// *api.Error that may pass, or the end of the worker's willingness to start jobs.
func (j *job) prepare(encoded []byte) (_ *readyJob, err error) {
	ctx, span := j.tracer.Start(j.traced(j.starting), "prepare")
	ready := &readyJob{inputs: &inputs{cache: j.cache, tenant: j.hold.Ref.Tenant, beforeDownload: j.yieldFor(api.WaitInputs)}}
	defer func() {
		telemetry.End(span, err)
		if err != nil {
			ready.close(false)
		}
	}()
	if err := retry.While(ctx, backend.Passing, func() error { return j.gather(ctx, ready, encoded) }); err != nil {
		return nil, err
	}
	// Staging needs no share if it writes little, and if it cannot be short of a sandbox.
	if j.seat.ahead && len(ready.inputs.held) == 0 && j.cfg.PoolCap >= 2*j.cfg.Slots {
		if err := j.stage(ctx, ready); err != nil {
			return nil, err
		}
		return ready, j.seat.reserve(ctx, ready.peakLimits())
	}
	if !ready.spec.Background {
		if err := j.seat.reserve(ctx, ready.peakLimits()); err != nil {
			return nil, err
		}
	}
	if ready.spec.Session != "" {
		return ready, j.enter(ctx, ready)
	}
	return ready, j.stage(ctx, ready)
}

// gather brings the job's template, blobs and image to this machine. While it
// waits for a download, the job holds no slot.
func (j *job) gather(ctx context.Context, ready *readyJob, encoded []byte) (err error) {
	if ready.spec, err = ready.inputs.fetch(ctx, encoded); err != nil {
		return err
	}
	return j.gatherImage(ctx, ready, j.yieldFor(api.WaitImage))
}

// yieldFor returns what the job does before it waits for a download.
func (j *job) yieldFor(reason api.WaitReason) func() {
	return func() {
		j.awaits.Store(reason)
		j.seat.yield()
	}
}

// gatherImage finds the template and the limits too. A session has its image already.
func (w *Worker) gatherImage(ctx context.Context, ready *readyJob, beforeWait func()) (err error) {
	if ready.revision, err = w.stock.revision(ctx, ready.spec.Revision); err != nil {
		return err
	}
	ready.limits = ready.spec.Limits.Or(ready.revision.Template.Limits)
	if ready.spec.Background {
		ready.limits.TimeoutS = ready.spec.Limits.TimeoutS
	}
	if ready.spec.Session != "" {
		return nil
	}
	if err := w.runner.Supports(ready.revision.Template.Runtime); err != nil {
		return err
	}
	pinned := ready.revision.Image
	if ready.spec.Image != "" {
		pinned = pinned.Replace(ready.spec.Image)
	}
	var image *runner.Image
	if image, ready.releaseImage, err = w.stock.hold(ctx, pinned, beforeWait); backend.Passing(err) || errors.Is(err, errCrowded) {
		return err
	} else if err != nil {
		return api.NewError(api.CodeImageUnavailable, "cannot load the image %s: %v", api.Quote(pinned.Key()), err)
	}
	ready.kind, ready.imageDigest = w.stock.kind(ready.revision, pinned, image), image.Digest
	return nil
}

func (j *job) stage(ctx context.Context, ready *readyJob) (err error) {
	command := ready.first()
	command.Warm = j.warm(ready)
	for range maxLeases {
		if j.diskBelow(exhaustedDiskMB) {
			err = errors.New("the worker's disk is full")
			break
		}
		if ready.lease, err = j.pool.Lease(ctx, ready.kind, j.hold.Ref.Tenant); err != nil {
			break
		}
		err = ready.lease.Sandbox.Stage(ctx, command)
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			return hopeless{refusal}
		}
		if err == nil {
			return nil
		}
		// Reset fails for a sandbox that is broken, so a mere lost connection evicts none.
		ready.lease.Release()
		ready.lease, err = nil, fmt.Errorf("stage the job: %w", err)
	}
	return api.NewError(api.CodeSandboxFailed, "worker %s has no sandbox for the job: %v", api.Quote(j.cfg.ID), err)
}
