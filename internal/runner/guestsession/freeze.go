//go:build linux

package guestsession

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandq/sandq/internal/runner/verdict"
)

// freezeLock keeps a session from being frozen at a bad time. Jobs share it while they must not be
// frozen: one whose clock runs in the foreground, and any that is starting, which would hold up the guest.
type freezeLock struct{ shares *semaphore.Weighted }

// allShares is more than there can be jobs.
const allShares = 1 << 30

func newFreezeLock() *freezeLock { return &freezeLock{semaphore.NewWeighted(allShares)} }

func (l *freezeLock) share(ctx context.Context) error { return l.shares.Acquire(ctx, 1) }

func (l *freezeLock) unshare() { l.shares.Release(1) }

// exclusively runs change once no job holds a share.
func (l *freezeLock) exclusively(ctx context.Context, change func() error) error {
	if err := l.shares.Acquire(ctx, allShares); err != nil {
		return err
	}
	defer l.shares.Release(allShares)
	return change()
}

// freeze returns once every process has stopped.
func freeze(ctx context.Context, freezer Freezer) error {
	ctx, cancel := context.WithTimeout(ctx, verdict.KillGrace)
	defer cancel()
	err := freezer.SetFrozen(true)
	for err == nil && !freezer.Frozen() {
		time.Sleep(time.Millisecond)
		err = ctx.Err()
	}
	return err
}
