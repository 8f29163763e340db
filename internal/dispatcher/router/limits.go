package router

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/share"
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

// bodyMemory bounds the memory that JSON bodies take. Each tenant has a share of it, so that its
// stalled bodies hold up no other tenant.
type bodyMemory struct{ text, decoded *share.Limiter }

func newBodyMemory() *bodyMemory {
	return &bodyMemory{text: share.NewLimiter(maxTextBytes, 1), decoded: share.NewLimiter(maxDecodedBytes, share.Ratio)}
}

// reserveDecoded waits for the memory that a JSON body needs until it is stored: three
// copies of its text, and far more than their text for objects and values.
// release is nil if it needs none, and is otherwise safe to repeat.
func (m *bodyMemory) reserveDecoded(ctx context.Context, tenant string, body []byte) (release func(), err error) {
	count := func(c byte) int64 { return int64(bytes.Count(body, []byte{c})) }
	size := 3*int64(len(body)) + 400*count('{') + 64*count(',')
	if size < smallDecodedBytes {
		return nil, nil
	}
	return m.decoded.Acquire(ctx, tenant, size)
}
