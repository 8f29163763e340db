// Package fleetstatus owns what a dispatcher knows of the whole fleet: how full its stores
// are, its load now and lately, the metrics of that, and why a job waits. All of it can be lost.
package fleetstatus

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

const (
	// SampleInterval is how often the owner of a Census calls Sample.
	SampleInterval = 2 * time.Second
	maxSamples     = int(10 * time.Minute / SampleInterval)
	countTimeout   = 3 * time.Second
)

// Census counts the fleet's jobs and workers.
type Census struct {
	ledger   *queue.Ledger
	capacity *Capacity
	groups   func() []string
	// counting lets those who ask at once share one count.
	counting singleflight.Group

	mu      sync.Mutex
	samples []api.FleetSample
}

// NewCensus returns a census that lists the templates' groups even while they have no job or worker.
func NewCensus(ledger *queue.Ledger, capacity *Capacity, groups func() []string) *Census {
	return &Census{ledger: ledger, capacity: capacity, groups: groups}
}

// Status counts the fleet. Its callers share the result, and must not change it.
func (c *Census) Status(ctx context.Context) (*api.FleetStatus, error) {
	shared, err, _ := c.counting.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), countTimeout)
		defer cancel()
		census, err := c.ledger.Fleet.Census(ctx, c.groups())
		if err != nil {
			return nil, err
		}
		status := Describe(census)
		status.Storage = c.capacity.stores()
		return status, nil
	})
	if err != nil {
		return nil, err
	}
	return shared.(*api.FleetStatus), nil
}

// Sample adds the present load to the history.
func (c *Census) Sample(ctx context.Context) error {
	results, err := c.ledger.Fleet.ResultCounts(ctx)
	if err != nil {
		return err
	}
	sample := api.FleetSample{At: time.Now().UTC(), Results: results}
	for _, load := range c.capacity.lastLoads() {
		sample.Queued += load.Queued
		sample.Running += load.Running
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.samples = append(c.samples[max(len(c.samples)+1-maxSamples, 0):], sample)
	return nil
}

// History returns the samples of the last ten minutes.
func (c *Census) History() api.FleetHistory {
	c.mu.Lock()
	defer c.mu.Unlock()
	return api.FleetHistory{Samples: slices.Clone(c.samples)}
}

// Waiting says why a job has not started.
func (c *Census) Waiting(ctx context.Context, job queue.Ref) (*api.Waiting, error) {
	return WhyWaiting(ctx, c.ledger.Jobs, c.ledger.Workers, job)
}

// Stalled says why no job of a tenant can start in a group, or returns "" if one can.
func (c *Census) Stalled(ctx context.Context, tenant, group string) string {
	if c.capacity.OutOfRoom(tenant) {
		return whyNoRoom(api.StatusQueued).Message
	}
	if c.capacity.lastLoads()[group].Slots != 0 {
		return ""
	}
	return whyStalled(ctx, c.ledger.Workers, group)
}
