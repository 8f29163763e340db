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

// rival is the heavy tenant's work, against which the light tenant's brief jobs compete.
type rival struct {
	queue func(*testing.T)
	// time measures what it gets.
	time func(*testing.T, *client.Client) float64
	// briefStep is what the light tenant's jobs do. Their part of the time must be from leastPart to mostPart.
	briefStep           string
	leastPart, mostPart float64
}

func (s *soak) batchRival() rival {
	return rival{queue: s.queueLongJobs, time: slotSeconds, briefStep: "sleep", leastPart: 0.4, mostPart: 0.7}
}

// sessionRival holds no slots, and rightly gets any CPU time that a sleeping job leaves. So both sides compute.
func (s *soak) sessionRival() rival {
	r := rival{queue: s.queueLongJobsInSessions, time: cpuSeconds, briefStep: "spin", leastPart: 0.4, mostPart: 0.7}
	if !*full {
		// A job's time counts when it ends, which blurs a short run. Other tests may also take the sessions' CPU time.
		r.leastPart, r.mostPart = 0.33, 1
	}
	return r
}

// shareSlots gives the light tenant a backlog of brief jobs, once the heavy tenant's long ones have the whole worker.
func (s *soak) shareSlots(t *testing.T, r rival) {
	const briefJob = 100 * time.Millisecond
	atRest := r.time(t, s.heavy)
	r.queue(t)
	s.Eventually("a long job has ended", func() bool { return r.time(t, s.heavy) > atRest })

	heavyBefore, lightBefore := r.time(t, s.heavy), slotSeconds(t, s.light)
	rows := int(6 * s.longJob / briefJob)
	batch := submitBatch(t, s.light, rows, func(int) []string { return []string{fmt.Sprint(r.briefStep, " ", briefJob)} })
	done := must(s.light.WaitBatch(t.Context(), batch))(t)
	heavy, light := r.time(t, s.heavy)-heavyBefore, slotSeconds(t, s.light)-lightBefore
	part := light / (light + heavy)
	t.Logf("the light tenant had %.0f%% of %.1f slot-seconds", 100*part, light+heavy)
	if part < r.leastPart || part > r.mostPart || done.Counts[api.StatusSucceeded] != int64(rows) {
		t.Errorf("want %.0f%% to %.0f%%, and all of %v to succeed", 100*r.leastPart, 100*r.mostPart, done.Counts)
	}
}
