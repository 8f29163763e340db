//go:build linux

package executor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/warmpool"
	"github.com/sandq/sandq/internal/worker/network"
	"github.com/sandq/sandq/internal/worker/templatecache"
)

// maxLeases is how many sandboxes a job tries before that counts as a failure to start.
const maxLeases = 3

// PoolStager stages jobs in sandboxes of the warm pool.
type PoolStager struct {
	WorkerID string
	Pool     *warmpool.Pool[runner.Sandbox]
	// CheckDisk fails if a job's writes would soon fail.
	CheckDisk func() error
	Checkers  *CheckerSandboxes
	Log       *slog.Logger
}

func (p *PoolStager) stage(ctx context.Context, job *Job, plan judge.Plan, image templatecache.HeldImage) (cell, error) {
	checkers, err := p.Checkers.lease(ctx, job.Ref().Tenant, plan, image)
	if err != nil {
		return nil, err
	}
	lease, err := p.leaseAndStage(ctx, job, plan, image)
	if err != nil {
		checkers.close(false)
		return nil, err
	}
	return &poolCell{lease: lease, checkers: checkers, plan: plan, digest: image.Digest, ref: job.Ref(), log: p.Log}, nil
}

func (p *PoolStager) leaseAndStage(ctx context.Context, job *Job, plan judge.Plan, image templatecache.HeldImage) (*warmpool.Lease[runner.Sandbox], error) {
	step, err := plan.FirstStep()
	if err != nil {
		return nil, err
	}
	owner := job.Ref().Tenant
	if plan.Spec.Tests != nil { // their warm interpreter has pytest, which no other job should see
		owner += "/tests"
	}
	step.Warm = plan.Warm(func(reason string) {
		p.Log.Warn("a warm interpreter did not start, so Python jobs start as usual: correct the template's preload, or set warm: false",
			"template", plan.Template.Name, "reason", reason)
	})
	for range maxLeases {
		if err = p.CheckDisk(); err != nil {
			break
		}
		var lease *warmpool.Lease[runner.Sandbox]
		if lease, err = p.Pool.Lease(ctx, image.Kind, owner); err != nil {
			break
		}
		if err = lease.Sandbox.Stage(ctx, step); err == nil {
			return lease, nil
		}
		// The pool destroys a sandbox that it cannot reset, so a mere lost connection costs none.
		lease.Release()
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			return nil, permanentError{refusal}
		}
		err = fmt.Errorf("stage the job: %w", err)
	}
	return nil, api.NewError(api.CodeSandboxFailed, "worker %s has no sandbox for the job: %v", api.Quote(p.WorkerID), err)
}

// poolCell is the cell of a leased sandbox.
type poolCell struct {
	lease *warmpool.Lease[runner.Sandbox]
	// checkers is nil for a job without a checker or an interactor.
	checkers *leasedCheckers
	plan     judge.Plan
	digest   string
	ref      queue.Ref
	log      *slog.Logger
	permit   func() error
}

func (c *poolCell) run(ctx context.Context, permit func() error, stdout, stderr io.Writer) (judge.Result, error) {
	c.permit = permit
	return judge.Run(ctx, c.plan, c, c.checkers.forJudge(permit), stdout, stderr)
}

// Restage is part of judge.Cell.
func (c *poolCell) Restage(ctx context.Context, step *runner.Job) error {
	return c.lease.Sandbox.Restage(ctx, step)
}

// RunBuild is part of judge.Cell.
func (c *poolCell) RunBuild(ctx context.Context, streams runner.Streams) (runner.Outcome, error) {
	return c.RunProgram(ctx, streams)
}

// RunProgram is part of judge.Cell. Each step has a network of its own.
func (c *poolCell) RunProgram(ctx context.Context, streams runner.Streams) (runner.Outcome, error) {
	if len(c.plan.Template.Network) > 0 {
		disconnect, err := network.Connect(ctx, c.lease.Sandbox, c.ref.Tenant, c.plan.Template, c.log.With("job", c.ref.ID))
		if err != nil {
			return runner.Outcome{}, err
		}
		defer disconnect()
	}
	streams.Permit = c.permit
	return c.lease.Sandbox.Run(ctx, streams)
}

// Files is part of judge.Cell.
func (c *poolCell) Files() runner.Files { return c.lease.Sandbox.Files() }

func (c *poolCell) imageDigest() string { return c.digest }

func (c *poolCell) close(broken bool) {
	endLease(c.lease, broken)
	c.checkers.close(broken)
}

func endLease(lease *warmpool.Lease[runner.Sandbox], broken bool) {
	if broken {
		lease.Discard()
	} else {
		lease.Release()
	}
}
