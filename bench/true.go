//go:build linux

package main

import (
	"context"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
)

const (
	idleJobs       = 100
	idleContainers = 8
	sustainedSpan  = 2 * time.Second
	newContainer   = "a new container"
)

// benchTrue measures the cost of a job that does nothing.
func benchTrue(ctx context.Context, b *bench) error {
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
	job := func(ctx context.Context) error { return s.succeed(ctx, api.JobRequest{Argv: []string{"true"}}) }
	if _, err := sustain(ctx, callers, time.Second, job); err != nil { // fills the pool
		return err
	}
	if err := b.trueIdle(ctx, job, c); err != nil {
		return err
	}
	return b.trueSustained(ctx, job, c)
}

func (b *bench) trueIdle(ctx context.Context, job work, c *containers) error {
	var all, untilExit sample
	ours, baseline, err := b.alternate(func() (float64, error) {
		times, err := latencies(ctx, idleJobs, job)
		all = append(all, times...)
		return times.median(), err
	}, func() (float64, error) {
		return c.medianRun(ctx, &untilExit)
	})
	if err != nil {
		return err
	}
	b.add(
		row{what: "true, idle, p50", unit: " ms", ours: ours, against: newContainer, baseline: baseline, target: atMost(1. / 25)},
		row{what: "true, idle, p50", unit: " ms", ours: ours, against: "the same, less its removal", baseline: untilExit},
		row{what: "true, idle, p99", unit: " ms", ours: sample{all.quantile(0.99)}, against: newContainer + ", p50", baseline: baseline, target: atMost(1. / 8)},
	)
	return nil
}

func (b *bench) trueSustained(ctx context.Context, job work, c *containers) error {
	container := func(ctx context.Context) error {
		_, err := c.run(ctx, "true")
		return err
	}
	// The baseline gets the number of callers that suits it best.
	best, bestRate := 0, 0.0
	for _, n := range []int{cores, 2 * cores, 4 * cores} {
		rate, err := sustain(ctx, n, time.Second, container)
		if err != nil {
			return err
		}
		if rate > bestRate {
			best, bestRate = n, rate
		}
	}
	ours, baseline, err := b.alternate(
		func() (float64, error) { return sustain(ctx, callers, sustainedSpan, job) },
		func() (float64, error) { return sustain(ctx, best, sustainedSpan, container) })
	if err == nil {
		b.add(row{what: "true, sustained", unit: "/s", ours: ours, against: newContainer, baseline: baseline, target: atLeast(25)})
	}
	return err
}
