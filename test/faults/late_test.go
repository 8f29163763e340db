//go:build linux

package faults_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

// The worker's first word about the job is a take, with or without the claim. It
// reaches Redis only after the worker has given up on it, and has drained.
func TestTakeThatArrivesAfterADrainGetsNoJob(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1})
	w, ctx := f.Workers[0], f.Context()
	drain := func() {
		_, err := f.Client.DrainWorker(ctx, w.ID, client.DrainOptions{})
		testenv.Must(t, err)
		_, err = f.Client.AwaitDrained(ctx, w.ID)
		testenv.Must(t, err)
	}
	expectService(t, f) // Redis has the scripts from here on
	expectService(t, f)
	// A second worker keeps the group's tickets valid, and is too busy to take one.
	drain()
	f.AddWorker("--slots=1")
	busy := f.Hold(f.Job("hold"))
	_, err := f.Client.ResumeWorker(ctx, w.ID)
	testenv.Must(t, err)

	job := f.Job("print once")
	caught, deliver := w.ToRedis.DelayTakes()
	f.Submit(job)
	f.Eventually("the worker asks for the job", func() bool { return caught.Load() > 0 })
	drain()

	// The worker has closed those connections, so Redis drops each after its late request.
	clients := func() []string {
		return regexp.MustCompile(`(?m)^id=\d+`).FindAllString(f.Ledger.ClientList(ctx).Val(), -1)
	}
	before := clients()
	deliver()
	f.Eventually("Redis has had the late requests", func() bool {
		now := clients()
		gone := slices.DeleteFunc(slices.Clone(before), func(id string) bool { return slices.Contains(now, id) })
		return len(gone) >= int(caught.Load())
	})
	if status := f.Get(job.ID).Status; status != api.StatusQueued || w.Held() != 0 {
		t.Fatalf("the job is %s, and the drained worker holds %d", status, w.Held())
	}
	f.Release(busy)
	expect(t, f, job.ID, succeeded("once\n"))
}

func TestJobWhoseResultRedisRefusesForGoodIsLost(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1})
	id, ctx := f.Hold(f.Job("hold")), f.Context()
	testenv.Must(t, f.Ledger.Do(ctx, "ACL", "SETUSER", "default", "-evalsha").Err())
	f.Release(id)
	f.Eventually("the worker gives up", func() bool { return strings.Contains(f.Workers[0].Log(), "could not report on a job") })
	testenv.Must(t, f.Ledger.Do(ctx, "ACL", "SETUSER", "default", "+evalsha").Err())
	f.Eventually("the job ends", func() bool { return f.Get(id).Status.Final() })
	expect(t, f, id, lostWithWorker)
}
