//go:build linux

// Package chaos_test runs many jobs and some sessions on a fleet of real processes under
// a seeded schedule of faults, and then checks the promises of docs/guarantees.md.
//
// A seed fixes the jobs, the faults and their order. It cannot fix their timing.
package chaos_test

import (
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

var (
	seed       = flag.Uint64("seed", 1, "chooses the jobs and the faults")
	jobCount   = flag.Int("jobs", 500, "how many jobs to run")
	faultCount = flag.Int("faults", 16, "how many faults to cause")
	expiry     = flag.Duration("expiry", 3*time.Second, "the dispatchers' --worker-expiry")
	slow       = flag.Bool("slow", false, "add the faults that need a long time, such as a worker that stays away beyond the session grace")
)

// The three workers have nine places, of which one tenant gets eight. So each of them
// has sessions, and a fork often has to evict one.
const ownerCount = 7

var workerFlags = []string{"--max-sessions=3", "--checkpoint-interval=1s"}

// Jobs in the template brief keep sandboxes being made and destroyed, so that faults hit that too.
var templates = []string{"brief: {<<: *actor, reuse: false}"}

func TestPromisesHoldThroughChaos(t *testing.T) {
	t.Parallel()
	if *jobCount < 1 || *faultCount < 0 {
		t.Fatal("JOBS must be at least 1, and FAULTS at least 0")
	}
	f := fleet.Start(t, fleet.Config{
		Dispatchers: 2, Workers: 3, WorkerExpiry: *expiry, WorkerFlags: workerFlags, Templates: templates,
		// Without a size, NATS takes one from the free disk at each start. Streams that no longer fit then keep their retention.
		JetStream: "max_file_store: 8GB",
	})
	r := play(t, f, *jobCount, ownerCount, allFaults(t, f), *faultCount)
	violations := r.check()
	t.Logf("seed %d\n%s", *seed, r.figures())
	for _, violation := range violations[:min(len(violations), 30)] {
		t.Error(violation)
	}
	if t.Failed() {
		t.Logf("%d violations under these faults:\n%s", len(violations), r.history())
	}
}

func TestCheckerReportsDoubleStartsOfAWorkerThatDoesNotClaim(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, fleet.Config{Workers: 1, WorkerTags: "sandq_noclaim", Templates: templates})
	crash := crashWhileBusy(f.Workers[0])
	crash.longest = 0
	violations := play(t, f, 120, 0, []fault{crash}, 6).check()
	double := slices.DeleteFunc(violations, func(v string) bool { return !strings.Contains(v, startedTwice) })
	if len(double) == 0 {
		t.Fatal("the checker saw no double start")
	}
	t.Logf("%d double starts, such as: %s", len(double), double[0])
}

// run is what was asked of a fleet and done to it, with all that callers saw.
type run struct {
	t        *testing.T
	fleet    *fleet.Fleet
	jobs     []*job
	owners   []*owner
	events   []*event
	listener *listener
	took     time.Duration
}

// play returns once every fault has healed, and every caller has its result or has given up.
func play(t *testing.T, f *fleet.Fleet, jobs, owners int, faults []fault, count int) *run {
	r := &run{t: t, fleet: f, listener: listen(t, f), events: schedule(rand.New(rand.NewPCG(*seed, 1)), faults, count, jobs)}
	random := rand.New(rand.NewPCG(*seed, 2))
	for range jobs {
		r.jobs = append(r.jobs, newJob(f, random))
	}
	r.addOwners(owners)
	ctx, abort := context.WithCancel(t.Context())
	running, stop := context.WithCancel(ctx)
	var working sync.WaitGroup
	defer working.Wait()
	defer abort()
	for _, o := range r.owners {
		working.Go(func() { o.work(ctx, running) })
	}
	began := time.Now()
	r.direct()
	r.took = time.Since(began)
	stop()
	f.Heal()
	working.Wait()
	return r
}

// addOwners gives each of them a session that has a file.
func (r *run) addOwners(count int) {
	for i := range count {
		o := newOwner(r.fleet.Client, i+1)
		testenv.Must(r.t, o.acquire(r.fleet.Context()))
		testenv.Must(r.t, o.writeByCall(r.fleet.Context()))
		r.owners = append(r.owners, o)
	}
}
