package warmpool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Deadlines of the calls to a sandbox.
const (
	startTimeout   = 2 * time.Minute
	checkTimeout   = 10 * time.Second
	resetTimeout   = 2 * time.Minute
	destroyTimeout = time.Minute
)

// maxFailedChecks keeps a lease from trying for ever with a kind whose
// sandboxes start and then die.
const maxFailedChecks = 3

// backOff returns the pause after so many failures in a row.
func backOff(failures int) time.Duration {
	return min(250*time.Millisecond<<min(failures-1, 8), 30*time.Second)
}

// call runs one method of a sandbox in the background, and then done under the lock.
func (p *Pool[S]) call(e *entry[S], s state, timeout time.Duration, method func(context.Context) error, done func(error)) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	e.cancelCall = cancel
	e.enter(s)
	p.calls.Go(func() {
		defer cancel()
		err := method(ctx)
		if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
			p.config.Log.Warn("a sandbox failed, and will be destroyed", "sandbox", e.sandbox.ID(), "kind", e.kind.Key, "state", string(s), "error", err)
		}
		p.update(func() { done(err) })
	})
}

// start makes a sandbox for a waiter, or a spare if w is nil. It goes to the
// first waiter whom it suits, who need not be w.
func (p *Pool[S]) start(kind Kind[S], w *waiter[S]) {
	sandbox := kind.New()
	e := &entry[S]{sandbox: sandbox, kind: kind, brief: true, waiter: w, gone: make(chan struct{})}
	p.entries = append(p.entries, e)
	p.call(e, starting, startTimeout, sandbox.Start, func(err error) {
		e.startedAt, e.startEvent = time.Now(), p.nextEvent()
		if !e.retiring {
			p.noteStart(kind.Key, err)
			// A waiter who was only waiting for a refill gets a Start of its own.
			if err != nil && w != nil && e.waiter != nil {
				p.answer(e.waiter, nil, err)
			}
		}
		failed := err != nil && !e.retiring
		p.becomeIdle(e, err)
		if failed && p.config.OnNoSandbox != nil && p.count(starting)+p.count(destroying) == len(p.entries) {
			p.config.OnNoSandbox()
		}
	})
}

func (p *Pool[S]) reset(e *entry[S]) {
	if e.retiring || e.expired(time.Now()) {
		p.destroy(e)
		return
	}
	p.call(e, resetting, resetTimeout, e.sandbox.Reset, func(err error) { p.becomeIdle(e, err) })
}

func (p *Pool[S]) becomeIdle(e *entry[S], err error) {
	if err != nil || e.retiring {
		p.destroy(e)
		return
	}
	e.enter(ready)
	e.idleSince, e.idleEvent = e.since, p.nextEvent()
}

// check tests a sandbox's health, and then leases it to w, if w is not nil. It
// does not run on the waiter's context, so that giving up costs no sandbox.
func (p *Pool[S]) check(e *entry[S], w *waiter[S]) {
	e.waiter = w
	if w != nil {
		w.offered = true
	}
	p.call(e, checking, checkTimeout, e.sandbox.Check, func(err error) {
		waiting := w != nil && slices.Contains(p.waiters, w)
		if waiting {
			w.offered = false
		}
		switch {
		case e.retiring:
			p.destroy(e)
		case err != nil:
			p.destroy(e)
			if waiting && e.startedAfter(w) {
				w.failedChecks++
				if w.failedChecks == maxFailedChecks {
					p.answer(w, nil, fmt.Errorf("%d new sandboxes failed their health check: %w", maxFailedChecks, err))
				}
			}
		case waiting:
			p.grant(w, e)
		default:
			e.enter(ready)
		}
	})
}

// retire has a sandbox destroyed as soon as nothing uses it.
func (p *Pool[S]) retire(e *entry[S]) {
	e.retiring = true
	e.cancelCall()
	if e.state == ready {
		p.destroy(e)
	}
}

// destroy never gives up. The sandbox counts against the cap until it is gone.
func (p *Pool[S]) destroy(e *entry[S]) {
	e.retiring = true
	e.enter(destroying)
	p.calls.Go(func() {
		for failures := 1; ; failures++ {
			ctx, cancel := context.WithTimeout(context.Background(), destroyTimeout)
			err := e.sandbox.Destroy(ctx)
			cancel()
			if err == nil {
				break
			}
			pause := backOff(failures)
			p.config.Log.Error("cannot destroy a sandbox", "sandbox", e.sandbox.ID(), "kind", e.kind.Key, "retry_in", pause, "error", err)
			p.update(func() { e.destroyErr = err })
			time.Sleep(pause)
		}
		p.update(func() { p.forget(e) })
	})
}

func (p *Pool[S]) forget(e *entry[S]) {
	p.entries = slices.DeleteFunc(p.entries, func(other *entry[S]) bool { return other == e })
	close(e.gone)
}
