package bus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"
)

const (
	// maxFetchBytes bounds the stored messages that are on their way to a daemon. The
	// replies to its other calls wait behind them.
	maxFetchBytes = 4 << 20
	// minFetchBytes is the least that is charged for a fetch. Even if each turns out to be
	// a whole chunk of output, as base64, they stay below NATS's max_pending.
	minFetchBytes = 32 << 10
	// maxFetchWait is how long a reader waits for its turn, and then behind the replies to others.
	maxFetchWait = 30 * time.Second
)

// fetches lets readers of stored messages take turns. A turn lasts for one message
// and ends when that has arrived, so a reader who is slow to use it holds up nobody.
type fetches struct {
	conn   *nats.Conn
	budget *semaphore.Weighted
	// asked counts the requests so far, ended those that are over, and answered those that got a reply.
	asked, ended, answered atomic.Int64
	// abandoned has the requests whose callers have gone.
	abandoned sync.WaitGroup
}

func (f *fetches) acquire(ctx context.Context, size int64) error {
	ctx, cancel := context.WithTimeout(ctx, maxFetchWait)
	defer cancel()
	return classify(f.budget.Acquire(ctx, size))
}

// request makes a call whose reply has up to size bytes.
func (f *fetches) request(ctx context.Context, subject string, body []byte, size int64, timeout time.Duration) (*nats.Msg, error) {
	size = max(size, minFetchBytes)
	if err := f.acquire(ctx, size); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, maxFetchWait)
	defer cancel()
	position := f.asked.Add(1)
	answered := f.answered.Load()
	defer f.ended.Add(1)
	// The timeout starts again while replies come that may be ahead of this one, as on a slow link.
	var check func()
	check = func() {
		if now := f.answered.Load(); ctx.Err() == nil && now > answered && f.ended.Load() < position {
			answered = now
			time.AfterFunc(timeout, check)
			return
		}
		cancel()
	}
	defer time.AfterFunc(timeout, check).Stop()
	reply, err := f.conn.RequestWithContext(ctx, subject, body)
	if err == nil {
		f.answered.Add(1)
	}
	if err == nil || ctx.Err() == nil {
		f.budget.Release(size)
		return reply, classify(err)
	}
	// The reply may still be waiting in the server. The answer to a ping comes after it.
	f.abandoned.Go(func() {
		defer f.budget.Release(size)
		for f.conn.IsConnected() {
			if err := f.conn.FlushTimeout(callTimeout); !errors.Is(err, nats.ErrTimeout) {
				return
			}
		}
	})
	return nil, classify(fmt.Errorf("no reply to %s: %w", subject, err))
}
