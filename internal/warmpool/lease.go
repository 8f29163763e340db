package warmpool

import (
	"context"
	"slices"
	"time"
)

// Lease is the sole use of a sandbox for one job. It ends with Release,
// Discard or Detach, and any later call of those does nothing.
type Lease[S Sandbox] struct {
	Sandbox S
	// Hit says that the lease did not wait for a Start.
	Hit bool

	pool  *Pool[S]
	entry *entry[S]
	ended bool
}

// waiter is a call of Lease that has no answer yet.
type waiter[S Sandbox] struct {
	kind    Kind[S]
	tenant  string
	arrival uint64
	// offered says that a sandbox is being checked for this waiter.
	offered bool
	// failedChecks counts the sandboxes that started during the wait and then failed their check.
	failedChecks int

	answered chan struct{}
	lease    *Lease[S]
	err      error
}

// Lease returns a healthy sandbox: the tenant's most recently used, else a
// spare, else the first to be reset or started, in order of arrival. If other
// tenants hold most leases, it first waits briefly for one that its tenant is using.
// If the Start that it waits for fails, it returns that error.
func (p *Pool[S]) Lease(ctx context.Context, kind Kind[S], tenant string) (*Lease[S], error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	w := &waiter[S]{kind: kind, tenant: tenant, answered: make(chan struct{})}
	p.update(func() {
		w.arrival = p.nextEvent()
		p.waiters = append(p.waiters, w)
		if p.closed {
			p.answer(w, nil, ErrClosed)
		}
	})
	select {
	case <-w.answered:
	case <-ctx.Done():
		p.update(func() { p.answer(w, nil, ctx.Err()) })
	}
	return w.lease, w.err
}

// answer ends a wait, unless it has already ended.
func (p *Pool[S]) answer(w *waiter[S], lease *Lease[S], err error) {
	i := slices.Index(p.waiters, w)
	if i < 0 {
		return
	}
	p.waiters = slices.Delete(p.waiters, i, i+1)
	for _, e := range p.entries {
		if e.waiter == w {
			e.waiter = nil
		}
	}
	w.lease, w.err = lease, err
	close(w.answered)
}

func (p *Pool[S]) grant(w *waiter[S], e *entry[S]) {
	hit := !e.startedAfter(w)
	if hit {
		p.hits++
	} else {
		p.misses++
	}
	e.tenant = w.tenant
	e.jobs++
	e.enter(leased)
	e.leasedAt = e.since
	p.answer(w, &Lease[S]{Sandbox: e.sandbox, Hit: hit, pool: p, entry: e}, nil)
}

// Release returns at once. The sandbox is reset for the same tenant, or
// destroyed if that fails, if it is at MaxJobs or MaxAge, or if the pool is closing.
func (l *Lease[S]) Release() { l.end(l.pool.reset) }

// Discard returns at once, and has the sandbox destroyed.
func (l *Lease[S]) Discard() { l.end(l.pool.destroy) }

// Detach makes the sandbox the caller's for good. It no longer counts against the cap.
func (l *Lease[S]) Detach() { l.end(l.pool.forget) }

func (l *Lease[S]) end(next func(*entry[S])) {
	l.pool.update(func() {
		if !l.ended {
			l.ended = true
			l.entry.brief = time.Since(l.entry.leasedAt) < briefLease
			next(l.entry)
		}
	})
}
