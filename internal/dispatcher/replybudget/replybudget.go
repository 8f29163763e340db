// Package replybudget bounds the output, reports and blobs that a dispatcher holds in
// memory for its callers, and each tenant's share of them.
package replybudget

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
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
type Budget struct{ normal, large *pool }

// New returns a budget of which nothing is reserved.
func New() *Budget { return &Budget{normal: newPool(normalPoolBytes), large: newPool(largePoolBytes)} }

// For returns an empty reservation for one request of a tenant.
func (b *Budget) For(tenant string) *Reservation { return &Reservation{budget: b, tenant: tenant} }

func (b *Budget) charge(tenant string, size int64) charge {
	if size >= LargeBytes {
		return b.large.charge(tenant, size)
	}
	return b.normal.charge(tenant, size)
}

// limit is a number of bytes that knows whether anybody waits for some.
type limit struct {
	*semaphore.Weighted
	waiting atomic.Int64
}

func newLimit(size int64) *limit { return &limit{Weighted: semaphore.NewWeighted(size)} }

func (l *limit) await(ctx context.Context, size int64) error {
	if l.TryAcquire(size) {
		return nil
	}
	l.waiting.Add(1)
	defer l.waiting.Add(-1)
	return l.Acquire(ctx, size)
}

// pool is a limit of which one tenant may have half.
type pool struct {
	all        *limit
	tenantSize int64
	tenants    sync.Map // of *limit
}

func newPool(size int64) *pool { return &pool{all: newLimit(size), tenantSize: size / 2} }

// charge is some bytes of a pool, which count against both the pool and one tenant's half.
type charge struct {
	tenant, all *limit
	size        int64
}

func (p *pool) charge(tenant string, size int64) charge {
	own, known := p.tenants.Load(tenant)
	if !known {
		own, _ = p.tenants.LoadOrStore(tenant, newLimit(p.tenantSize))
	}
	return charge{tenant: own.(*limit), all: p.all, size: min(size, p.tenantSize)}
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
		p := r.budget.charge(r.tenant, uncounted)
		if !p.tenant.TryAcquire(p.size) {
			return false
		}
		if !p.all.TryAcquire(p.size) {
			p.tenant.Release(p.size)
			return false
		}
		r.held = append(r.held, p)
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
	p := r.budget.charge(r.tenant, size)
	if err := p.tenant.await(ctx, p.size); err != nil {
		return err
	}
	if err := p.all.await(ctx, p.size); err != nil {
		p.tenant.Release(p.size)
		return err
	}
	r.held, r.size, r.counted = []charge{p}, size, size
	return nil
}

// Release gives back all bytes. The reservation can then be used again.
func (r *Reservation) Release() {
	for _, p := range r.held {
		p.all.Release(p.size)
		p.tenant.Release(p.size)
	}
	r.held, r.size, r.counted = nil, 0, 0
}

// Counts reports whether the reply is large enough to take anything from the budget.
func (r *Reservation) Counts() bool { return len(r.held) > 0 }

// BlocksOthers reports whether another request waits for memory of which this one has some.
func (r *Reservation) BlocksOthers() bool {
	for _, p := range r.held {
		if p.tenant.waiting.Load()+p.all.waiting.Load() > 0 {
			return true
		}
	}
	return false
}
