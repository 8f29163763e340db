//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/retry"
)

// benchSideBySide measures a command in one session while as many others wait as the worker has slots.
func benchSideBySide(ctx context.Context, b *bench) error {
	s, err := b.startStack(ctx, "--slots", "2")
	if err != nil {
		return err
	}
	b.onEnd(func() error { return s.endAwakeSessions(ctx) })
	var ids [3]string
	for i := range ids {
		session, err := s.AcquireSession(ctx, api.SessionRequest{})
		if err != nil {
			return err
		}
		ids[i] = session.ID
	}
	ls := func() (float64, error) {
		times, err := latencies(ctx, idleExecs, func(ctx context.Context) error {
			return s.succeed(ctx, api.JobRequest{Session: ids[0], Argv: []string{"ls"}})
		})
		return times.median(), err
	}
	ours, baseline, err := b.alternate(func() (float64, error) { return s.whileSleeping(ctx, ids[1:], ls) }, ls)
	if err == nil {
		b.add(row{what: "ls in a session beside two that sleep, 2 slots, p50", unit: " ms", ours: ours, against: "beside none", baseline: baseline, target: atMost(2)})
	}
	return err
}

// whileSleeping measures while each of the sessions runs sleep in the foreground.
func (s *stack) whileSleeping(ctx context.Context, sessions []string, measure func() (float64, error)) (float64, error) {
	var sleepers []string
	for _, id := range sessions {
		job, err := s.Submit(ctx, api.JobRequest{Session: id, Argv: []string{"sleep", "60"}})
		for err == nil && job.Status == api.StatusQueued && retry.Sleep(ctx, 10*time.Millisecond) {
			job, err = s.Get(ctx, job.ID)
		}
		if err != nil {
			return 0, err
		}
		sleepers = append(sleepers, job.ID)
	}
	figure, err := measure()
	if err != nil {
		return 0, err
	}
	for _, id := range sleepers {
		if _, err := s.Cancel(ctx, id); err != nil {
			return 0, err
		}
		job, err := s.Wait(ctx, id)
		if err != nil {
			return 0, err
		}
		if job.Status != api.StatusCanceled {
			return 0, fmt.Errorf("a sleep was %s before the measurement had ended", job.Status)
		}
	}
	return figure, nil
}
