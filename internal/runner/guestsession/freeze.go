//go:build linux

package guestsession

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandq/sandq/internal/runner/verdict"
)

// sharedLock is held by many at once, or by one alone. Unlike with a sync.RWMutex, a wait can be given up.
type sharedLock struct{ shares *semaphore.Weighted }

// allShares is more than there can be holders.
const allShares = 1 << 30

func newSharedLock() sharedLock { return sharedLock{semaphore.NewWeighted(allShares)} }

// share returns a function that is safe to repeat.
func (l sharedLock) share(ctx context.Context) (release func(), err error) {
	if err := l.shares.Acquire(ctx, 1); err != nil {
		return func() {}, err
	}
	return sync.OnceFunc(func() { l.shares.Release(1) }), nil
}

// exclusively runs work once nobody holds a share.
func (l sharedLock) exclusively(ctx context.Context, work func() error) error {
	if err := l.shares.Acquire(ctx, allShares); err != nil {
		return err
	}
	defer l.shares.Release(allShares)
	return work()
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
