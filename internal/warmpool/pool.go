// Package warmpool keeps sandboxes ready, so that a job seldom waits for one to
// start. It owns leasing, refill, health and eviction, and knows no containerd.
//
// A sandbox is a spare until its first lease, and from then on serves only that
// tenant. Every event changes a sandbox's state under one lock and then calls
// plan, which decides what comes next. All I/O runs outside the lock.
package warmpool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"
)

// ErrClosed is what Lease returns once Close has been called.
var ErrClosed = errors.New("the sandbox pool is closed")

// Sandbox is what the pool keeps. The pool never overlaps two of the calls that
// take a context, and makes none during a lease.
type Sandbox interface {
	// ID may change with any other call. The pool asks for it at any time, so it must not block.
	ID() string
	Start(context.Context) error
	Check(context.Context) error
	Reset(context.Context) error
	// Destroy is called even if Start failed, and again until it succeeds.
	Destroy(context.Context) error
}

// Kind describes sandboxes that can stand in for each other.
type Kind[S Sandbox] struct {
	Key string
	// New runs under the pool's lock, and must do no I/O.
	New func() S
	// MaxJobs and MaxAge end a sandbox's life, but never a lease. Zero is no bound.
	MaxJobs int
	MaxAge  time.Duration
}

// Minimum is how many spares of a kind to keep, as far as the cap allows.
type Minimum[S Sandbox] struct {
	Kind  Kind[S]
	Ready int
}

// Config holds a pool's settings.
type Config struct {
	// Cap bounds the sandboxes in all states together. It is at least 1.
	Cap int
	// IdleTimeout is how long an unused sandbox lives, unless a minimum needs
	// it. Zero is for ever.
	IdleTimeout time.Duration
	Log         *slog.Logger
	// OnNoSandbox, if set, is called under the pool's lock when a Start fails and the pool has no working sandbox.
	OnNoSandbox func()
}

// Stats counts the sandboxes in each state, and the leases so far.
type Stats struct {
	Starting, Ready, Leased, Resetting, Destroying int
	Hits, Misses                                   int64
}

// Pool is a set of sandboxes. It is safe for concurrent use.
type Pool[S Sandbox] struct {
	config Config
	calls  sync.WaitGroup

	mu           sync.Mutex
	entries      []*entry[S]
	waiters      []*waiter[S]
	refills      []*refill[S]
	evictions    []eviction
	timer        *time.Timer
	closed       bool
	hits, misses int64
	// events numbers what happens, for an order that has no ties.
	events uint64
}

// New returns an empty pool, which needs a Close.
func New[S Sandbox](config Config) *Pool[S] {
	config.Cap = max(config.Cap, 1)
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	p := &Pool[S]{config: config}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(longestSleep, func() { p.update(func() {}) })
	return p
}

// update makes a change under the lock, and acts on the new state.
func (p *Pool[S]) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.plan()
}

func (p *Pool[S]) nextEvent() uint64 {
	p.events++
	return p.events
}

// Retire destroys the sandboxes of a kind that are not leased, and waits until
// they are gone. If the kind still has a minimum, new spares replace them.
func (p *Pool[S]) Retire(ctx context.Context, key string) error {
	var retiring []*entry[S]
	p.update(func() {
		for _, e := range p.entries {
			if e.kind.Key == key && e.state != leased {
				p.retire(e)
				retiring = append(retiring, e)
			}
		}
	})
	return p.awaitGone(ctx, retiring)
}

// Close refuses new leases, and waits until those in hand have ended and every
// sandbox is destroyed. If ctx ends first, the error lists what is left and the
// work goes on. Close is safe to repeat.
func (p *Pool[S]) Close(ctx context.Context) error {
	var retiring []*entry[S]
	p.update(func() {
		p.closed = true
		for len(p.waiters) > 0 {
			p.answer(p.waiters[0], nil, ErrClosed)
		}
		retiring = slices.Clone(p.entries)
		for _, e := range retiring {
			p.retire(e)
		}
	})
	if err := p.awaitGone(ctx, retiring); err != nil {
		return err
	}
	p.calls.Wait()
	return nil
}

func (p *Pool[S]) awaitGone(ctx context.Context, entries []*entry[S]) error {
	for _, e := range entries {
		select {
		case <-e.gone:
		case <-ctx.Done():
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var left []string
	for _, e := range entries {
		if slices.Contains(p.entries, e) {
			left = append(left, e.String())
		}
	}
	if len(left) > 0 {
		return fmt.Errorf("sandboxes are left: %s: %w", strings.Join(left, ", "), ctx.Err())
	}
	return nil
}

// Stats returns the pool's present counts.
func (p *Pool[S]) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Stats{
		Starting:   p.count(starting),
		Ready:      p.count(ready) + p.count(checking),
		Leased:     p.count(leased),
		Resetting:  p.count(resetting),
		Destroying: p.count(destroying),
		Hits:       p.hits,
		Misses:     p.misses,
	}
}

// IDs names the pool's sandboxes, apart from those that it has failed to destroy.
func (p *Pool[S]) IDs() (ids []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.entries {
		if e.destroyErr == nil {
			ids = append(ids, e.sandbox.ID())
		}
	}
	return ids
}

func (p *Pool[S]) count(s state) int {
	n := 0
	for _, e := range p.entries {
		if e.state == s {
			n++
		}
	}
	return n
}
