//go:build linux

package executor

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/warmpool"
	"github.com/sandq/sandq/internal/worker/templatecache"
)

// CheckerSandboxes leases the further sandboxes of jobs that have a checker or an interactor.
type CheckerSandboxes struct {
	pool    *warmpool.Pool[runner.Sandbox]
	poolCap int
	// room counts all the sandboxes of such jobs. Without it, each could hold one and wait for ever for another.
	room   *semaphore.Weighted
	builds *judge.BuildCache
	dir    string
}

// NewCheckerSandboxes leases from a pool that has at most poolCap sandboxes. Builds are kept in dir.
func NewCheckerSandboxes(pool *warmpool.Pool[runner.Sandbox], poolCap int, dir string) *CheckerSandboxes {
	return &CheckerSandboxes{pool: pool, poolCap: poolCap, room: semaphore.NewWeighted(int64(poolCap)), builds: judge.NewBuildCache(dir), dir: dir}
}

// leasedCheckers are one job's. Its methods do nothing if it is nil.
type leasedCheckers struct {
	leases   []*warmpool.Lease[runner.Sandbox]
	checkers judge.Checkers
	freeRoom func()
}

// lease returns nil for a job that needs none. The job leases its program's sandbox afterwards.
func (s *CheckerSandboxes) lease(ctx context.Context, tenant string, plan judge.Plan, image templatecache.HeldImage) (*leasedCheckers, error) {
	count := len(plan.Spec.JudgePrograms())
	if count == 0 {
		return nil, nil
	}
	needed := count + 1
	if needed > s.poolCap {
		return nil, api.NewError(api.CodeSandboxFailed, "the job needs %d sandboxes at once, and the worker's --pool-cap is %d", needed, s.poolCap).
			Suggest("Have the operator raise --pool-cap.")
	}
	if err := s.room.Acquire(ctx, int64(needed)); err != nil {
		return nil, err
	}
	leased := &leasedCheckers{
		checkers: judge.Checkers{Builds: s.builds, Tenant: tenant, ImageDigest: image.Digest, Dir: s.dir},
		freeRoom: func() { s.room.Release(int64(needed)) },
	}
	for range count {
		// The pool keeps a sandbox for one owner, so none that has held an answer ever runs a job's program.
		lease, err := s.pool.Lease(ctx, image.Kind, tenant+"/checkers")
		if err != nil {
			leased.close(false)
			return nil, api.NewError(api.CodeSandboxFailed, "the worker has no sandbox for the job's checker: %v", err)
		}
		leased.leases = append(leased.leases, lease)
		leased.checkers.Sandboxes = append(leased.checkers.Sandboxes, lease.Sandbox)
	}
	return leased, nil
}

func (l *leasedCheckers) forJudge(permit func() error) *judge.Checkers {
	if l == nil {
		return nil
	}
	l.checkers.Permit = permit
	return &l.checkers
}

func (l *leasedCheckers) close(broken bool) {
	if l == nil {
		return
	}
	for _, lease := range l.leases {
		endLease(lease, broken)
	}
	l.freeRoom()
}
