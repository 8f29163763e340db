//go:build linux

package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/template"
)

const (
	idleSessions = 200
	idleExecs    = 20
	// settling lets the pool refill, and short-lived processes end, before memory is counted.
	settling = 5 * time.Second
)

// benchSession measures the cost of a command in a live session.
func benchSession(ctx context.Context, b *bench) error {
	archive, err := b.archive(ctx, template.Default())
	if err != nil {
		return err
	}
	s, err := b.startStack(ctx)
	if err != nil {
		return err
	}
	c, err := b.openContainers(ctx, s.socket, archive)
	if err != nil {
		return err
	}
	session, err := s.AcquireSession(ctx, api.SessionRequest{})
	if err != nil {
		return err
	}
	b.onEnd(func() error { return s.endSessions(ctx, session.ID) })
	median := func(n int, do work) func() (float64, error) {
		return func() (float64, error) {
			times, err := latencies(ctx, n, do)
			return times.median(), err
		}
	}
	job := median(idleJobs, func(ctx context.Context) error {
		return s.succeed(ctx, api.JobRequest{Session: session.ID, Argv: []string{"true"}})
	})
	for _, against := range []struct {
		name     string
		confined bool
		target   *target
	}{{"task.Exec, user namespace and seccomp", true, atMost(1. / 5)}, {"task.Exec, default spec", false, nil}} {
		exec, err := b.liveContainer(ctx, c, against.confined)
		if err != nil {
			return err
		}
		ours, baseline, err := b.alternate(job, median(idleExecs, exec))
		if err != nil {
			return err
		}
		b.add(row{what: "true in a session, p50", unit: " ms", ours: ours, against: against.name, baseline: baseline, target: against.target})
	}
	return nil
}

// benchIdleSessions measures what a session costs while nobody uses it.
func benchIdleSessions(ctx context.Context, b *bench) error {
	s, err := b.startStack(ctx, "--slots", "4")
	if err != nil {
		return err
	}
	measure := func() (footprint, error) {
		if !retry.Sleep(ctx, settling) {
			return footprint{}, ctx.Err()
		}
		return s.footprint()
	}
	before, err := measure()
	if err != nil {
		return err
	}
	ids := make([]string, idleSessions)
	b.onEnd(func() error { return s.endSessions(ctx, ids...) })
	rate, err := each(ctx, cores, idleSessions, func(ctx context.Context, i int) error {
		session, err := s.AcquireSession(ctx, api.SessionRequest{})
		if err != nil {
			return fmt.Errorf("session %d: %w", i+1, err)
		}
		ids[i] = session.ID
		return s.succeed(ctx, api.JobRequest{Session: session.ID, Shell: new("echo " + strconv.Itoa(i) + " >mark")})
	})
	if err != nil {
		return err
	}
	after, err := measure()
	if err != nil {
		return err
	}
	if after.sandboxes < idleSessions {
		return fmt.Errorf("found only %d shims for %d sessions, so their memory is not all counted", after.sandboxes, idleSessions)
	}
	alive := 0
	for i, id := range ids {
		if job, err := s.Run(ctx, api.JobRequest{Session: id, Argv: []string{"cat", "mark"}}); err == nil && job.Stdout == strconv.Itoa(i)+"\n" {
			alive++
		}
	}
	shims, cells := (after.shims-before.shims)/idleSessions, (after.cells-before.cells)/idleSessions
	daemons, kernel := (after.daemons-before.daemons)/idleSessions, (after.kernel-before.kernel)/idleSessions
	b.all("idle sessions on one 4-slot worker, with their files", alive, idleSessions)
	b.add(
		row{what: "an idle session, processes and kernel", unit: " MB", ours: sample{shims + cells + daemons + kernel}, target: atMost(30)},
		row{what: "an idle session, fall of MemAvailable", unit: " MB", ours: sample{(before.available - after.available) / idleSessions}},
		row{what: "new sessions, with a first job", unit: "/s", ours: sample{rate}},
	)
	b.note("An idle session is the growth, per session, of the PSS of shims (%.1f MB), all processes under them (%.1f), the worker, containerd "+
		"and the dispatcher (%.1f), and of the machine's unreclaimable kernel memory (%.1f).", shims, cells, daemons, kernel)
	return nil
}

// endSessions deletes sessions, which would else outlive their worker.
func (s *stack) endSessions(ctx context.Context, ids ...string) error {
	_, err := each(context.WithoutCancel(ctx), cores, len(ids), func(ctx context.Context, i int) (err error) {
		if ids[i] != "" {
			_, err = s.DeleteSession(ctx, ids[i])
		}
		return err
	})
	return err
}
