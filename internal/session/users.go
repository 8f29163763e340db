//go:build linux

package session

import (
	"context"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
)

// use is what somebody does in a session.
type use int

const (
	foregroundJob use = iota
	backgroundJob
	// call is one that starts no process, such as a file call or a snapshot.
	call
	kindsOfUse
)

// users counts those who are in a session. It is safe for concurrent use.
type users struct {
	mu     sync.Mutex
	counts [kindsOfUse]int
	// changes counts each coming and going, and changedAt is the time of the last.
	changes   int64
	changedAt time.Time
	// changed is closed and replaced at each change of this type.
	changed chan struct{}
	// held makes newcomers wait, and refusal turns them away.
	held    bool
	refusal *api.Error
	// jobsHeld makes new foreground jobs wait.
	jobsHeld bool
}

func newUsers() *users { return &users{changed: make(chan struct{}), changedAt: time.Now()} }

func (u *users) update(change func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	change()
	u.announce()
}

func (u *users) announce() {
	close(u.changed)
	u.changed = make(chan struct{})
}

// await calls done with the lock after each change, until it returns true.
func (u *users) await(ctx context.Context, done func() bool) error {
	for {
		u.mu.Lock()
		isDone, changed := done(), u.changed
		u.mu.Unlock()
		if isDone {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// enter returns a function that is safe to repeat.
func (u *users) enter(ctx context.Context, kind use) (leave func(), err error) {
	count := func(change int) {
		u.counts[kind] += change
		u.changes++
		u.changedAt = time.Now()
	}
	var refusal *api.Error
	err = u.await(ctx, func() bool {
		refusal = u.refusal
		mustWait := u.held || u.jobsHeld && kind == foregroundJob
		if refusal == nil && !mustWait {
			count(1)
		}
		return refusal != nil || !mustWait
	})
	if refusal != nil {
		return nil, refusal
	}
	return sync.OnceFunc(func() { u.update(func() { count(-1) }) }), err
}

// isQuiet is called with the lock.
func (u *users) isQuiet() bool { return u.counts[foregroundJob]+u.counts[call] == 0 }

// awaitQuiet returns once only background jobs are left.
func (u *users) awaitQuiet(ctx context.Context) error { return u.await(ctx, u.isQuiet) }

// holdOnceQuiet is awaitQuiet, but then makes newcomers wait until release is called.
func (u *users) holdOnceQuiet(ctx context.Context) (release func(), err error) {
	err = u.await(ctx, func() bool {
		u.held = u.isQuiet()
		return u.held
	})
	return func() { u.update(func() { u.held = false }) }, err
}

// holdJobs makes new foreground jobs wait until release is called, from the first moment at which none
// is running. If ctx ends before such a moment, it does so from then.
func (u *users) holdJobs(ctx context.Context) (release func()) {
	err := u.await(ctx, func() bool {
		u.jobsHeld = u.counts[foregroundJob] == 0
		return u.jobsHeld
	})
	if err != nil {
		u.update(func() { u.jobsHeld = true })
	}
	return func() { u.update(func() { u.jobsHeld = false }) }
}

func (u *users) awaitNone(ctx context.Context) error {
	return u.await(ctx, func() bool { return u.counts == [kindsOfUse]int{} })
}

// refuse turns away all who come from now on.
func (u *users) refuse(why *api.Error) { u.update(func() { u.refusal = why }) }

// activity returns a number that changes whenever anybody comes or goes, and for how long the session has been quiet.
func (u *users) activity() (changes int64, quietFor time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.isQuiet() {
		quietFor = time.Since(u.changedAt)
	}
	return u.changes, quietFor
}
