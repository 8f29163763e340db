package dispatcher

import (
	"bytes"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandq/sandq/api"
)

const (
	// defaultMaxRequests bounds the requests of one tenant that are open at once.
	defaultMaxRequests = 20_000
	// maxDecodedBytes bounds what the large requests that are being admitted take in memory together.
	maxDecodedBytes = 256 << 20
	// A request that takes less than smallDecodedBytes never waits for room.
	smallDecodedBytes = 1 << 20
)

// room bounds the memory that callers can make a dispatcher use.
type room struct {
	decoded                    *semaphore.Weighted
	usualReplies, largeReplies *replyPool

	mu   sync.Mutex
	open map[string]int
}

func newRoom() *room {
	return &room{
		decoded: semaphore.NewWeighted(maxDecodedBytes), open: map[string]int{},
		usualReplies: newReplyPool(usualPoolBytes), largeReplies: newReplyPool(largePoolBytes),
	}
}

// enter counts one more open request of a tenant, until leave is called.
func (r *room) enter(tenant string, most int) (leave func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open[tenant] >= most {
		refusal := api.NewError(api.CodeQuotaExceeded, "the tenant is at its limit of %d open requests on this dispatcher", most).
			Limit(float64(most)).RetryAfter(time.Second).Suggest("Wait for many jobs with a batch or on NATS, or have the operator raise --max-requests.")
		refusal.Details.Rule = "max_requests"
		return nil, refusal
	}
	r.open[tenant]++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.open[tenant]--; r.open[tenant] == 0 {
			delete(r.open, tenant)
		}
	}, nil
}

// reserve waits for the room that a JSON body needs until it is stored: three
// copies of its text, and far more than their text for objects and values.
// release is nil if it needs none, and is otherwise safe to repeat.
func (r *room) reserve(ctx context.Context, body []byte) (release func(), err error) {
	count := func(c byte) int64 { return int64(bytes.Count(body, []byte{c})) }
	size := min(3*int64(len(body))+400*count('{')+64*count(','), maxDecodedBytes)
	if size < smallDecodedBytes {
		return nil, nil
	}
	if err := r.decoded.Acquire(ctx, size); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { r.decoded.Release(size) }), nil
}
