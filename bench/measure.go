//go:build linux

package main

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/retry"
)

// idlePause lets a job's aftermath end before the next one is timed.
const idlePause = 20 * time.Millisecond

// work does one job, and fails unless that ended as it should.
type work func(context.Context) error

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// latencies times n jobs in milliseconds, one at a time.
func latencies(ctx context.Context, n int, do work) (times sample, err error) {
	for range n {
		if !retry.Sleep(ctx, idlePause) {
			return nil, ctx.Err()
		}
		began := time.Now()
		if err := do(ctx); err != nil {
			return nil, err
		}
		times = append(times, milliseconds(time.Since(began)))
	}
	return times, nil
}

// sustain returns the jobs per second of callers who each start one after another for a while.
func sustain(ctx context.Context, callers int, span time.Duration, do work) (float64, error) {
	end := time.Now().Add(span)
	return drive(ctx, callers, func(int) bool { return time.Now().Before(end) }, func(ctx context.Context, _ int) error { return do(ctx) })
}

// each does the jobs 0 to n-1, and returns the jobs per second.
func each(ctx context.Context, callers, n int, do func(ctx context.Context, i int) error) (float64, error) {
	return drive(ctx, callers, func(i int) bool { return i < n }, do)
}

// drive's clock runs until the last job has ended.
func drive(ctx context.Context, callers int, more func(i int) bool, do func(context.Context, int) error) (float64, error) {
	group, ctx := errgroup.WithContext(ctx)
	var taken, done atomic.Int64
	began := time.Now()
	for range callers {
		group.Go(func() error {
			for ctx.Err() == nil {
				i := int(taken.Add(1) - 1)
				if !more(i) {
					return nil
				}
				if err := do(ctx, i); err != nil {
					return err
				}
				done.Add(1)
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	return float64(done.Load()) / time.Since(began).Seconds(), err
}

// alternate takes turns between measurements, so that a drift of the machine touches all alike.
func (b *bench) alternate(ours, baseline func() (float64, error)) (o, base sample, err error) {
	for range b.rounds {
		theirs, err := baseline()
		if err != nil {
			return nil, nil, err
		}
		own, err := ours()
		if err != nil {
			return nil, nil, err
		}
		o, base = append(o, own), append(base, theirs)
	}
	return o, base, nil
}
