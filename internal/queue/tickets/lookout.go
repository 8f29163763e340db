package tickets

import (
	"context"
	"errors"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/retry"
)

// Overtaker is a worker that may hold jobs which have no slot yet. Though it has no
// room then, it wants a high task to put before them.
type Overtaker interface {
	// WantsHigh reports whether that is so now.
	WantsHigh() bool
	// AwaitWantsHigh waits until it is so, and returns false if the context ends first.
	AwaitWantsHigh(context.Context) bool
}

// lookout waits for a token of the high lane while the doorbell waits for room.
type lookout struct {
	mu sync.Mutex
	// wake ends the wait for room that is under way, if any.
	wake     context.CancelFunc
	hasToken bool
}

// awaitRoom also ends once the lookout has a token of the high lane, and then says so.
func (l *lookout) awaitRoom(ctx context.Context, await func(context.Context) int) (room int, hasToken bool) {
	ctx, wake := context.WithCancel(ctx)
	defer wake()
	l.mu.Lock()
	l.wake = wake
	l.mu.Unlock()
	room = await(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	hasToken = l.hasToken
	l.hasToken = false
	l.wake = nil
	return room, hasToken
}

// handOver reports whether a wait for room has taken the token.
func (l *lookout) handOver() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wake == nil {
		return false
	}
	l.wake()
	l.wake = nil
	l.hasToken = true
	return true
}

// watch runs until ctx ends. A token that it loses is replaced by upkeep.
func (l *lookout) watch(ctx context.Context, client *redis.Client, doorbell string, worker Overtaker) {
	for ctx.Err() == nil && worker.AwaitWantsHigh(ctx) {
		err := client.BLPop(ctx, maxWait, doorbell).Err()
		if err == nil && (!worker.WantsHigh() || !l.handOver()) {
			err = client.LPush(ctx, doorbell, 1).Err()
		}
		if err != nil && !errors.Is(err, redis.Nil) {
			retry.Sleep(ctx, errorPause)
		}
	}
}
