// Package replybudget bounds the output, reports and blobs that a dispatcher holds in
// memory for its callers, and each tenant's share of them.
package replybudget

import (
	"context"
	"slices"

	"github.com/sandq/sandq/internal/share"
)

// These count stored bytes. A reply takes about three times as much while it is encoded.
const (
	// A reply below smallBytes never waits.
	smallBytes = 32 << 10
	// LargeBytes is the size from which replies have a pool of their own, so that they hold up no normal one.
	LargeBytes      = 8 << 20
	normalPoolBytes = 64 << 20
	largePoolBytes  = 256 << 20
)

// Budget is the memory for all replies of one dispatcher.
type Budget struct{ normal, large *share.Limiter }

// New returns a budget of which nothing is reserved. A tenant may hold as much of a pool as stays free.
func New() *Budget {
	return &Budget{normal: share.NewLimiter(normalPoolBytes, 1), large: share.NewLimiter(largePoolBytes, 1)}
}

// For returns an empty reservation for one request of a tenant.
func (b *Budget) For(tenant string) *Reservation { return &Reservation{budget: b, tenant: tenant} }

func (b *Budget) poolFor(size int64) *share.Limiter {
	if size >= LargeBytes {
		return b.large
	}
	return b.normal
}

// charge is some bytes of a pool.
type charge struct {
	pool    *share.Limiter
	release func()
}

// Reservation is the memory that one reply takes. Only its request's goroutine may change it.
type Reservation struct {
	budget *Budget
	tenant string
	// size is the bytes reserved. counted is how many of them are charged to a pool, by the charges in held.
	size, counted int64
	held          []charge
}

// TryReserve adds more bytes if that needs no wait.
func (r *Reservation) TryReserve(more int64) bool {
	if uncounted := r.size + more - r.counted; uncounted >= smallBytes {
		pool := r.budget.poolFor(uncounted)
		release := pool.TryAcquire(r.tenant, uncounted)
		if release == nil {
			return false
		}
		r.held = append(r.held, charge{pool, release})
		r.counted = r.size + more
	}
	r.size += more
	return true
}

// Reserve waits until it can add more bytes. It holds none meanwhile, so no two requests wait for each other.
func (r *Reservation) Reserve(ctx context.Context, more int64) error {
	if r.TryReserve(more) {
		return nil
	}
	size := r.size + more
	r.Release()
	pool := r.budget.poolFor(size)
	release, err := pool.Acquire(ctx, r.tenant, size)
	if err != nil {
		return err
	}
	r.held, r.size, r.counted = []charge{{pool, release}}, size, size
	return nil
}

// Release gives back all bytes. The reservation can then be used again.
func (r *Reservation) Release() {
	for _, c := range r.held {
		c.release()
	}
	r.held, r.size, r.counted = nil, 0, 0
}

// Counts reports whether the reply is large enough to take anything from the budget.
func (r *Reservation) Counts() bool { return len(r.held) > 0 }

// BlocksOthers reports whether another request waits for memory of which this one has some.
func (r *Reservation) BlocksOthers() bool {
	return slices.ContainsFunc(r.held, func(c charge) bool { return c.pool.Blocks(r.tenant) })
}
