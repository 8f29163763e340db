package router

import (
	"bytes"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandq/sandq/api"
)

const (
	// maxTextBytes bounds the large request bodies that are being read into memory at once.
	maxTextBytes = 4 * api.MaxRequestBytes
	// maxDecodedBytes bounds what the large requests that are being admitted take in memory together.
	maxDecodedBytes = 256 << 20
	// A request that takes less than smallDecodedBytes never waits for memory.
	smallDecodedBytes = 1 << 20
)

// openRequests bounds the requests that each tenant has open at once.
type openRequests struct {
	limit int

	mu       sync.Mutex
	byTenant map[string]int
}

func newOpenRequests(limit int) *openRequests {
	return &openRequests{limit: limit, byTenant: map[string]int{}}
}

// enter counts one more open request of a tenant, until leave is called.
func (o *openRequests) enter(tenant string) (leave func(), err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byTenant[tenant] >= o.limit {
		refusal := api.NewError(api.CodeQuotaExceeded, "the tenant is at its limit of %d open requests on this dispatcher", o.limit).
			Limit(float64(o.limit)).RetryAfter(time.Second).Suggest("Wait for many jobs with a batch or on NATS, or have the operator raise --max-requests.")
		refusal.Details.Rule = "max_requests"
		return nil, refusal
	}
	o.byTenant[tenant]++
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.byTenant[tenant]--
		if o.byTenant[tenant] == 0 {
			delete(o.byTenant, tenant)
		}
	}, nil
}

// bodyMemory bounds the memory that JSON bodies take.
type bodyMemory struct {
	text, decoded *semaphore.Weighted
	// textByTenant gives each tenant half of text, so that its stalled bodies hold up no other tenant.
	textByTenant sync.Map // of *semaphore.Weighted
}

func newBodyMemory() *bodyMemory {
	return &bodyMemory{text: semaphore.NewWeighted(maxTextBytes), decoded: semaphore.NewWeighted(maxDecodedBytes)}
}

// reserveText waits for the memory to read a large body into.
func (m *bodyMemory) reserveText(ctx context.Context, tenant string, size int64) (release func(), err error) {
	found, _ := m.textByTenant.LoadOrStore(tenant, semaphore.NewWeighted(maxTextBytes/2))
	own := found.(*semaphore.Weighted)
	if err := own.Acquire(ctx, size); err != nil {
		return nil, err
	}
	if err := m.text.Acquire(ctx, size); err != nil {
		own.Release(size)
		return nil, err
	}
	return func() {
		m.text.Release(size)
		own.Release(size)
	}, nil
}

// reserveDecoded waits for the memory that a JSON body needs until it is stored: three
// copies of its text, and far more than their text for objects and values.
// release is nil if it needs none, and is otherwise safe to repeat.
func (m *bodyMemory) reserveDecoded(ctx context.Context, body []byte) (release func(), err error) {
	count := func(c byte) int64 { return int64(bytes.Count(body, []byte{c})) }
	size := min(3*int64(len(body))+400*count('{')+64*count(','), maxDecodedBytes)
	if size < smallDecodedBytes {
		return nil, nil
	}
	if err := m.decoded.Acquire(ctx, size); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { m.decoded.Release(size) }), nil
}
