package warmpool

import (
	"context"
	"fmt"
	"time"
)

// state is where a sandbox stands. Every state can also lead to destroying.
//
//	starting -> ready <-> checking -> leased -> resetting -> ready
type state string

const (
	starting   state = "starting"
	ready      state = "ready"
	checking   state = "being checked"
	leased     state = "leased"
	resetting  state = "resetting"
	destroying state = "being destroyed"
)

// entry is the pool's record of one sandbox.
type entry[S Sandbox] struct {
	sandbox S
	kind    Kind[S]
	tenant  string
	jobs    int
	// brief says that no lease has ended, or that the last took under briefLease.
	brief    bool
	leasedAt time.Time

	state state
	since time.Time
	// A health check changes since, but not idleSince.
	startedAt, idleSince time.Time
	// startEvent is when Start returned, and idleEvent when the last Start or Reset did.
	startEvent, idleEvent uint64
	// waiter is who expects this sandbox, while it is being started, reset or checked.
	waiter *waiter[S]
	// leaseWaiters counts all who wait for its lease to end.
	leaseWaiters int

	// retiring means that the sandbox is destroyed once its present call or lease ends.
	retiring   bool
	cancelCall context.CancelFunc
	destroyErr error
	gone       chan struct{}
}

func (e *entry[S]) enter(s state) { e.state, e.since = s, time.Now() }

func (e *entry[S]) spare() bool { return e.jobs == 0 }

func (e *entry[S]) suits(w *waiter[S]) bool {
	return !e.retiring && e.kind.Key == w.kind.Key && (e.spare() || e.tenant == w.tenant)
}

// startedAfter reports whether w had to wait for e's Start.
func (e *entry[S]) startedAfter(w *waiter[S]) bool { return e.spare() && e.startEvent > w.arrival }

// expired reports whether e has reached MaxJobs or MaxAge.
func (e *entry[S]) expired(now time.Time) bool {
	return e.kind.MaxJobs > 0 && e.jobs >= e.kind.MaxJobs || e.kind.MaxAge > 0 && now.Sub(e.startedAt) >= e.kind.MaxAge
}

func (e *entry[S]) String() string {
	if e.destroyErr != nil {
		return fmt.Sprintf("%s (%s: %v)", e.sandbox.ID(), e.state, e.destroyErr)
	}
	return fmt.Sprintf("%s (%s)", e.sandbox.ID(), e.state)
}
