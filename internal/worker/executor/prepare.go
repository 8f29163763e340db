//go:build linux

package executor

import (
	"context"
	"io"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/worker/inputs"
	"github.com/sandq/sandq/internal/worker/templatecache"
)

// Templates has the templates and images of jobs. Its methods are those of [templatecache.Cache].
type Templates interface {
	Revision(ctx context.Context, id string) (*template.Revision, error)
	HoldImage(ctx context.Context, tenant string, revision *template.Revision, imageOverride string, beforeWait func()) (templatecache.HeldImage, error)
}

// Preparer does all that comes before a job's claim.
type Preparer struct {
	Ledger    Ledger
	Blobs     *blobs.Cache
	Templates Templates
	Pool      *PoolStager
	Sessions  *SessionStager
}

// permanentError is a failure to start that every worker would meet again.
type permanentError struct{ cause *api.Error }

func (e permanentError) Error() string { return e.cause.Error() }

// cell is where a job is staged: in a sandbox of the pool, or in the job's session.
type cell interface {
	// run starts nothing of the job unless permit returns nil. An error means that the job's outcome is unknown.
	run(ctx context.Context, permit func() error, stdout, stderr io.Writer) (judge.Result, error)
	Files() runner.Files
	imageDigest() string
	// close destroys a pool's sandbox if that may be broken.
	close(broken bool)
}

// readyJob is a job that needs only its claim.
type readyJob struct {
	plan   judge.Plan
	inputs *inputs.Set
	// image is empty for a session's job.
	image templatecache.HeldImage
	cell  cell
}

// release is close for a job that never started.
func (r *readyJob) release() { r.close(false) }

// close gives back all that the job held. It does nothing to a nil job.
func (r *readyJob) close(broken bool) {
	if r == nil {
		return
	}
	if r.cell != nil {
		r.cell.close(broken)
	}
	if r.image.Release != nil { // after the cell, so that no sandbox of an evicted image is in use
		r.image.Release()
	}
	r.inputs.Release()
}

// prepare returns a job that is staged and has its slots. [Rejecter.cannotStart] handles its errors.
func (p *Preparer) prepare(ctx context.Context, job *Job, encodedSpec []byte) (*readyJob, error) {
	ready := &readyJob{inputs: inputs.NewSet(p.Blobs, job.Ref().Tenant, job.awaitInputs)}
	err := retry.While(ctx, backend.Temporary, func() error { return p.download(ctx, job, ready, encodedSpec) })
	if err == nil {
		err = p.acquireAndStage(ctx, job, ready)
	}
	if err != nil {
		ready.release()
		return nil, err
	}
	return ready, nil
}

// download brings the job's blobs, template and image to this machine.
func (p *Preparer) download(ctx context.Context, job *Job, ready *readyJob, encodedSpec []byte) error {
	spec, err := ready.inputs.FetchSpec(ctx, encodedSpec)
	job.slots.EndDownload()
	if err != nil {
		return err
	}
	revision, err := p.Templates.Revision(ctx, spec.Revision)
	if err != nil {
		return err
	}
	ready.plan = judge.Plan{Tenant: job.Ref().Tenant, Spec: spec, Template: &revision.Template, Inputs: ready.inputs}
	if spec.Session != "" { // the session has its image already
		return nil
	}
	ready.image, err = p.Templates.HoldImage(ctx, job.Ref().Tenant, revision, spec.Image, job.awaitImage)
	return err
}

func (p *Preparer) acquireAndStage(ctx context.Context, job *Job, ready *readyJob) (err error) {
	shouldMove := func(count int, memoryMB int64, waited time.Duration) bool {
		move, _ := p.Ledger.ShouldMove(ctx, job.hold, count, memoryMB, waited) // without an answer it stays
		return move
	}
	if err := job.slots.Acquire(ctx, ready.plan.PeakLimits(), shouldMove); err != nil {
		return err
	}
	if ready.plan.Spec.Session != "" {
		ready.cell, err = p.Sessions.stage(ctx, job, ready.plan)
	} else {
		ready.cell, err = p.Pool.stage(ctx, job, ready.plan, ready.image)
	}
	return err
}
