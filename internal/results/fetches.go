package results

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"
)

const (
	// maxFetchBytes bounds the stored messages that are on their way to a store. A
	// leader sends them as base64, which makes it a third of what NATS lets wait.
	maxFetchBytes = 16 << 20
	// fetchPatience is how long a reader waits for its turn.
	fetchPatience = 30 * time.Second
)

// fetches lets readers of stored messages take turns. A turn lasts for one message
// and ends when that has arrived, so a reader who is slow to use it holds up nobody.
type fetches struct {
	conn *nats.Conn
	room *semaphore.Weighted
	// settling has the requests whose callers have gone.
	settling sync.WaitGroup
}

func (f *fetches) acquire(ctx context.Context, size int64) error {
	ctx, cancel := context.WithTimeout(ctx, fetchPatience)
	defer cancel()
	return classify(f.room.Acquire(ctx, size))
}

// request makes a call whose reply has up to size bytes. The timeout starts with its turn.
func (f *fetches) request(ctx context.Context, subject string, body []byte, size int64, timeout time.Duration) (*nats.Msg, error) {
	if err := f.acquire(ctx, size); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := f.conn.RequestWithContext(ctx, subject, body)
	if err == nil || ctx.Err() == nil {
		f.room.Release(size)
		return reply, classify(err)
	}
	// The reply may still be waiting in the server. The answer to a ping comes after it.
	f.settling.Go(func() {
		defer f.room.Release(size)
		for waiting := true; waiting; {
			waiting = f.conn.IsConnected() && errors.Is(f.conn.FlushTimeout(callTimeout), nats.ErrTimeout)
		}
	})
	return nil, classify(err)
}
