//go:build linux

package faults_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

func TestDeadWorkersClaimedJobIsLostAndTheRestRunElsewhere(t *testing.T) {
	f := start(t, fleet.Config{Dispatchers: 2, WorkerExpiry: queue.DefaultWorkerExpiry})
	doomed := f.AddWorker("--slots=3")
	claimed, repeatable := f.Hold(f.Job("hold")), f.Hold(idempotent(f.Job("hold", "print again")))
	unclaimed := f.Submit(wide(f.Job("print elsewhere")))
	awaitHeld(f, doomed, 3)
	doomed.Kill()
	other := f.AddWorker("--slots=3")

	lost := expect(t, f, claimed, lostWithWorker)
	if lost.Error.Retryable || lost.ExitCode != nil || !lost.OutputLost || lost.Worker != doomed.ID {
		t.Errorf("the lost job is %+v", lost.JobInfo)
	}
	expectPublished(t, f, lost)
	if job := expect(t, f, unclaimed, succeeded("elsewhere\n")); job.Worker != other.ID {
		t.Errorf("the unclaimed job ran on %s", job.Worker)
	}
	f.Eventually("the idempotent job starts again", func() bool { return f.Starts(repeatable) == 2 })
	f.Release(repeatable)
	expect(t, f, repeatable, ending{status: api.StatusSucceeded, starts: 2, stdout: "again\n"})
}

func TestWorkerThatWasDeclaredDeadKillsItsJobsAndRegistersAnew(t *testing.T) {
	t.Parallel()
	for name, silence := range map[string]func(*fleet.Worker){
		"frozen":      func(w *fleet.Worker) { w.Freeze() },
		"partitioned": func(w *fleet.Worker) { w.ToRedis.Stall() },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, fleet.Config{Workers: 1, WorkerExpiry: queue.DefaultWorkerExpiry})
			w := f.Workers[0]
			endless, finishing := f.Hold(f.Job("hold")), f.Hold(f.Job("hold", "print too late"))
			before := w.Registered()
			silence(w)
			f.Release(finishing)
			expect(t, f, endless, lostWithWorker)
			if !f.Alive(endless) {
				t.Fatal("the job ended before its worker could know")
			}

			f.Heal()
			if !w.Registered().After(before) {
				t.Error("the worker did not register anew")
			}
			if f.Alive(endless) {
				t.Error("the job outlived its worker's incarnation")
			}
			expectService(t, f)
			expectPublished(t, f, expect(t, f, finishing, lostWithWorker))
		})
	}
}

func TestRestartReclaimsItsOwnLeftoversAndNobodyElses(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, Templates: []string{"cold: {<<: *actor, group: cold, pool: {min: 0}}"}})
	neighbour, crashing := f.Workers[0], f.AddWorker("--group=cold")
	job := f.Job("hold")
	job.Template = "cold"
	orphan, bystander := f.Hold(job), f.Hold(f.Job("hold", "print untouched"))
	f.Eventually("the neighbour has a spare too", func() bool { return len(neighbour.Sandboxes()) == 2 })
	sandboxes := neighbour.Sandboxes()

	crashing.Kill()
	want := []string{"cgroup", "container", "folder", "loop device", "mount", "shim", "snapshot"}
	if left := crashing.Traces(); !slices.Equal(slices.Sorted(maps.Keys(left)), want) || !f.Alive(orphan) {
		t.Fatalf("the leak check sees only%v", left)
	}
	crashing.Restart()
	if f.Alive(orphan) {
		t.Error("the worker registered while its old job was alive")
	}
	f.AwaitNone(crashing.Traces)
	expect(t, f, orphan, lostWithWorker) // long before the expiry

	if now := neighbour.Sandboxes(); !slices.Equal(now, sandboxes) {
		t.Errorf("the neighbour had %v, and has %v", sandboxes, now)
	}
	f.Release(bystander)
	expect(t, f, bystander, succeeded("untouched\n"))
}

func TestDrainLetsRunningJobsFinishAndGivesBackTheRest(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, WorkerFlags: []string{"--drain-timeout=1h"}})
	leaving := f.Workers[0]
	running, unclaimed := f.Hold(f.Job("hold", "print finished")), f.Submit(wide(f.Job("print moved")))
	awaitHeld(f, leaving, 2)
	leaving.Terminate()
	f.Eventually("callers see the drain", func() bool {
		workers, err := f.Client.Workers(f.Context())
		testenv.Must(t, err)
		return workers[0].Draining && workers[0].Jobs == 1
	})
	later := f.Submit(f.Job("print later"))
	other := f.AddWorker()
	for id, stdout := range map[string]string{unclaimed: "moved\n", later: "later\n"} {
		if job := expect(t, f, id, succeeded(stdout)); job.Worker != other.ID {
			t.Errorf("a draining worker started job %s", id)
		}
	}
	f.Release(running)
	expectPublished(t, f, expect(t, f, running, succeeded("finished\n")))
	expectCleanExit(t, f, leaving)
}

func TestDrainEndsAtItsDeadlineOrAtASecondSignal(t *testing.T) {
	f := start(t, fleet.Config{})
	for _, timeout := range []string{"1s", "1h"} {
		w := f.AddWorker("--drain-timeout=" + timeout)
		id := f.Hold(f.Job("print so far", "hold"))
		asked := time.Now()
		w.Terminate()
		if timeout == "1h" {
			f.Eventually("the drain begins", func() bool { return strings.Contains(w.Log(), "a second signal") })
			w.Terminate()
		}
		job := expect(t, f, id, ending{status: api.StatusLost, code: api.CodeWorkerLost, starts: 1, stdout: "so far\n"})
		if took := job.FinishedAt.Sub(asked); timeout == "1s" && took < time.Second {
			t.Errorf("the job was killed after only %v", took)
		}
		if f.Alive(id) {
			t.Error("the job outlived its result")
		}
		expectCleanExit(t, f, w)
	}
}

func TestWorkerThatCannotReachAnyServerStillStops(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, WorkerFlags: []string{"--drain-timeout=0s"}})
	w := f.Workers[0]
	id := f.Hold(f.Job("hold"))
	w.ToRedis.Cut()
	w.ToNATS.Cut()
	w.Terminate()
	w.AwaitEnd()
	f.AwaitNone(w.Traces)
	f.Heal()
	expect(t, f, id, lostWithWorker)
}

func expectCleanExit(t *testing.T, f *fleet.Fleet, w *fleet.Worker) {
	t.Helper()
	if ending := w.AwaitEnd(); !strings.Contains(ending, "(exit status 0)") {
		t.Error(ending)
	}
	if !w.Registered().IsZero() {
		t.Error("the worker did not sign off")
	}
	f.AwaitNone(w.Traces)
}

func TestClaimWhoseReplyIsDroppedStartsTheJobOnce(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1})
	w, registry := f.Workers[0], startRegistry(t, f)
	expectService(t, f) // the worker now has the template, and Redis the scripts
	job := f.Job("print once")
	job.Image = registry.image
	id := f.Submit(job)
	f.Eventually("the worker downloads the image", registry.asked.Load)
	f.Eventually("the worker says why the job waits, so it has the reply to its take", func() bool {
		waiting, err := f.Client.Waiting(f.Context(), id)
		return err == nil && waiting.Reason == api.WaitImage
	})

	gaveUp := w.ToRedis.DropRepliesFrom("evalsha", id)
	registry.open()
	f.Eventually("the ledger grants the claim", func() bool { return f.Get(id).Status == api.StatusRunning })
	f.Eventually("the worker stops waiting for that reply", gaveUp)
	if f.Starts(id) != 0 {
		t.Fatal("the job started without a reply to its claim")
	}
	w.ToRedis.Heal()
	expect(t, f, id, succeeded("once\n"))
}
