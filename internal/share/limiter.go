package share

import (
	"context"
	"slices"
	"sync"
)

// Limiter is a weighted semaphore of which each tenant may hold only its share. A tenant's waiters go
// in order, and among tenants the one that holds least goes first.
type Limiter struct {
	size, ratio int64

	mu   sync.Mutex
	used int64
	// tenants has those that hold or wait for anything.
	tenants map[string]*holder
	// waiting has those of them that wait, in order of arrival.
	waiting []*holder
}

type holder struct {
	held    int64
	waiters []*waiter
}

type waiter struct {
	amount  int64
	granted chan struct{}
}

// NewLimiter returns a limiter under which a tenant may hold ratio times what is free.
func NewLimiter(size, ratio int64) *Limiter {
	return &Limiter{size: size, ratio: ratio, tenants: map[string]*holder{}}
}

// TryAcquire acquires without waiting, or returns nil.
func (l *Limiter) TryAcquire(tenant string, amount int64) (release func()) {
	amount = l.capAtLargestShare(amount)
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.holderOf(tenant)
	defer l.forgetIfIdle(tenant)
	if len(h.waiters) > 0 || !l.fits(h, amount) {
		return nil
	}
	l.add(h, amount)
	return l.releaser(tenant, amount)
}

// Acquire waits until a tenant may have an amount. An amount above the largest share counts as that
// share. release is safe to repeat.
func (l *Limiter) Acquire(ctx context.Context, tenant string, amount int64) (release func(), err error) {
	w := &waiter{amount: l.capAtLargestShare(amount), granted: make(chan struct{})}
	l.update(tenant, func(h *holder) {
		if len(h.waiters) == 0 {
			l.waiting = append(l.waiting, h)
		}
		h.waiters = append(h.waiters, w)
	})
	select {
	case <-w.granted:
		return l.releaser(tenant, w.amount), nil
	case <-ctx.Done():
	}
	l.update(tenant, func(h *holder) {
		if place := slices.Index(h.waiters, w); place >= 0 {
			l.removeWaiter(h, place)
		} else { // it has just been granted
			l.add(h, -w.amount)
		}
	})
	return nil, ctx.Err()
}

// Blocks reports whether what a tenant holds keeps anybody waiting: one of its own waiters, or another
// tenant's that holds no more.
func (l *Limiter) Blocks(tenant string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	own := l.tenants[tenant]
	return own != nil && slices.ContainsFunc(l.waiting, func(h *holder) bool { return h.held <= own.held })
}

func (l *Limiter) capAtLargestShare(amount int64) int64 {
	return min(amount, max(l.size*l.ratio/(l.ratio+1), 1))
}

// fits reports whether a tenant would hold at most ratio times what is left. One that holds nothing may have all that is free.
func (l *Limiter) fits(h *holder, amount int64) bool {
	left := l.size - l.used - amount
	return left >= 0 && (h.held == 0 || h.held+amount <= l.ratio*left)
}

func (l *Limiter) add(h *holder, amount int64) {
	h.held += amount
	l.used += amount
}

func (l *Limiter) releaser(tenant string, amount int64) func() {
	return sync.OnceFunc(func() { l.update(tenant, func(h *holder) { l.add(h, -amount) }) })
}

// update makes a change under the lock, and then grants all that fits.
func (l *Limiter) update(tenant string, change func(*holder)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(l.holderOf(tenant))
	for next := l.next(); next != nil; next = l.next() {
		l.add(next, next.waiters[0].amount)
		close(next.waiters[0].granted)
		l.removeWaiter(next, 0)
	}
	l.forgetIfIdle(tenant)
}

// next returns the tenant that holds least among those whose first waiter fits, or nil.
func (l *Limiter) next() (least *holder) {
	for _, h := range l.waiting {
		if l.fits(h, h.waiters[0].amount) && (least == nil || h.held < least.held) {
			least = h
		}
	}
	return least
}

// removeWaiter also sends its tenant to the end of the line.
func (l *Limiter) removeWaiter(h *holder, place int) {
	h.waiters = slices.Delete(h.waiters, place, place+1)
	l.waiting = slices.DeleteFunc(l.waiting, func(other *holder) bool { return other == h })
	if len(h.waiters) > 0 {
		l.waiting = append(l.waiting, h)
	}
}

func (l *Limiter) holderOf(tenant string) *holder {
	if l.tenants[tenant] == nil {
		l.tenants[tenant] = new(holder)
	}
	return l.tenants[tenant]
}

func (l *Limiter) forgetIfIdle(tenant string) {
	if h := l.tenants[tenant]; h.held == 0 && len(h.waiters) == 0 {
		delete(l.tenants, tenant)
	}
}
