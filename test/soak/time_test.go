//go:build linux

package soak_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func (s *soak) queueLongJobs(t *testing.T) {
	batch := submitBatch(t, s.heavy, 500, func(int) []string { return []string{fmt.Sprint("sleep ", s.longJob)} })
	t.Cleanup(func() {
		must(s.heavy.CancelBatch(context.Background(), batch))(t)
		must(s.heavy.WaitBatch(context.Background(), batch))(t)
	})
}

func (s *soak) queueLongJobsInSessions(t *testing.T) {
	for range 2 * slots {
		session := openSession(t, s.heavy, api.Limits{})
		for range 20 {
			must(s.heavy.Submit(t.Context(), inSession(session, fmt.Sprint("spin ", s.longJob))))(t)
		}
	}
}

// slotSeconds returns the slot time of all the jobs that a tenant has ended.
func slotSeconds(t *testing.T, tenant *client.Client) (total float64) {
	for _, day := range must(tenant.Usage(t.Context(), client.UsageOptions{}))(t).Days {
		total += day.SlotSeconds
	}
	return total
}

// cpuSeconds returns the CPU time of all the jobs that a tenant has ended.
func cpuSeconds(t *testing.T, tenant *client.Client) (total float64) {
	for _, day := range must(tenant.Usage(t.Context(), client.UsageOptions{}))(t).Days {
		total += day.CPUSeconds
	}
	return total
}

// shareSlots gives the light tenant a backlog of brief jobs, once the heavy tenant's long ones have the whole worker.
// heavyTime measures what those get.
func (s *soak) shareSlots(t *testing.T, queueLongJobs func(*testing.T), heavyTime func(*testing.T, *client.Client) float64, mostPart float64) {
	const briefJob = 100 * time.Millisecond
	atRest := heavyTime(t, s.heavy)
	queueLongJobs(t)
	s.Eventually("a long job has ended", func() bool { return heavyTime(t, s.heavy) > atRest })

	heavyBefore, lightBefore := heavyTime(t, s.heavy), slotSeconds(t, s.light)
	rows := int(6 * s.longJob / briefJob)
	batch := submitBatch(t, s.light, rows, func(int) []string { return []string{fmt.Sprint("sleep ", briefJob)} })
	done := must(s.light.WaitBatch(t.Context(), batch))(t)
	heavy, light := heavyTime(t, s.heavy)-heavyBefore, slotSeconds(t, s.light)-lightBefore
	part := light / (light + heavy)
	t.Logf("the light tenant had %.0f%% of %.1f slot-seconds", 100*part, light+heavy)
	if part < 0.4 || part > mostPart || done.Counts[api.StatusSucceeded] != int64(rows) {
		t.Errorf("want 40%% to %.0f%%, and all of %v to succeed", 100*mostPart, done.Counts)
	}
}
