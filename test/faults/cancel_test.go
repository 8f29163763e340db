//go:build linux

package faults_test

import (
	"math"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

// scene is a fleet of one worker, in which a job can be made to wait in any state.
type scene struct {
	*fleet.Fleet
	t        *testing.T
	worker   *fleet.Worker
	registry *slowRegistry
}

// waitingState is a state in which a job is queued.
type waitingState struct {
	name string
	// busySlots are filled first, and starts is how often the job starts on its way there.
	busySlots, starts int
	// enter submits the job, and reports false if it expired on its way.
	enter func(scene, api.JobRequest) bool
}

var waitingStates = []waitingState{
	{"in a backlog", 0, 0, func(s scene, job api.JobRequest) bool {
		job.Template = "unserved"
		return s.reaches(s.Submit(job), func() bool { return true })
	}},
	{"ticketed", 2, 0, func(s scene, job api.JobRequest) bool {
		return s.reaches(s.Submit(job), func() bool { return listed(s.Fleet, "sandq:ticketed:default.normal", job.ID) })
	}},
	{"in line on a worker", 1, 0, func(s scene, job api.JobRequest) bool {
		return s.reaches(s.Submit(wide(job)), func() bool { return s.worker.Held() == 2 })
	}},
	{"waiting for a download", 0, 0, func(s scene, job api.JobRequest) bool {
		job.Image = s.registry.image
		return s.reaches(s.Submit(job), func() bool { return s.worker.Held() == 1 && s.registry.asked.Load() })
	}},
	{"in a back-off", 0, 1, func(s scene, job api.JobRequest) bool {
		if !s.reaches(s.Submit(job), func() bool { return s.Starts(job.ID) == 1 }) {
			return false
		}
		// The back-off is short, so it is stretched before the reaper can end it.
		sandbox := s.worker.SandboxOf(job.ID)
		s.Dispatchers[0].Freeze()
		defer s.Dispatchers[0].Thaw()
		s.worker.KillSandbox(sandbox)
		s.Eventually("the job backs off", func() bool { return listed(s.Fleet, "sandq:delayed", job.ID) })
		testenv.Must(s.t, s.Ledger.ZAddXX(s.Context(), "sandq:delayed", redis.Z{Score: math.Inf(1), Member: "default:" + job.ID}).Err())
		return true
	}},
}

func (s scene) reaches(id string, there func() bool) (reached bool) {
	s.Eventually("the job is in its state", func() bool {
		reached = there()
		return reached || s.Get(id).Status.Final()
	})
	return reached
}

// inEachState ends a job in each state, and checks that it stays ended and holds nothing up.
func inEachState(t *testing.T, end func(scene, waitingState) (id string, want ending)) {
	f := start(t, fleet.Config{Workers: 1, Templates: []string{"unserved: {<<: *actor, group: nobody}"}})
	s := scene{Fleet: f, t: t, worker: f.Workers[0], registry: startRegistry(t, f)}
	expectService(t, f)
	ended := map[string]ending{}
	for _, state := range waitingStates {
		t.Log(state.name)
		var busy []string
		for range state.busySlots {
			busy = append(busy, f.Hold(f.Job("hold")))
		}
		id, want := end(s, state)
		ended[id] = want
		expectPublished(t, f, expect(t, f, id, want))
		if state.busySlots < 2 {
			expectService(t, f)
		}
		for _, id := range busy {
			f.Release(id)
			f.Wait(id)
		}
	}

	// Now all that the jobs waited for is there.
	s.registry.open()
	f.AddWorker("--group=nobody")
	downloaded, served := f.Job(), f.Job()
	downloaded.Image, served.Template = s.registry.image, "unserved"
	expect(t, f, f.Submit(downloaded), succeeded(""))
	expect(t, f, f.Submit(served), succeeded(""))
	for id, want := range ended {
		expect(t, f, id, want)
	}
}

func TestCancelEndsAJobWhereverItWaits(t *testing.T) {
	inEachState(t, func(s scene, state waitingState) (string, ending) {
		job := idempotent(s.Job("hold"))
		if !state.enter(s, job) {
			t.Fatal("the job ended by itself")
		}
		s.Cancel(job.ID)
		return job.ID, ending{status: api.StatusCanceled, starts: state.starts}
	})
}

func TestStartWithinEndsAJobWhereverItWaits(t *testing.T) {
	inEachState(t, func(s scene, state waitingState) (string, ending) {
		want := ending{status: api.StatusExpired, code: api.CodeStartExpired, starts: state.starts}
		if state.starts > 0 {
			want.status = api.StatusLost
		}
		for within := 1.0; ; within *= 2 {
			job := idempotent(s.Job("hold"))
			job.StartWithinS = within
			if state.enter(s, job) {
				if final := s.Wait(job.ID); final.FinishedAt.Sub(final.CreatedAt) < api.Seconds(within) {
					t.Errorf("the job expired early: %+v", final.JobInfo)
				}
				return job.ID, want
			}
		}
	})
}

func TestCancelOfAJobThatHasStarted(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1})
	w := f.Workers[0]
	canceled := ending{status: api.StatusCanceled, starts: 1, stdout: "so far\n"}
	cancel := func() string {
		id := f.Hold(idempotent(f.Job("print so far", "hold")))
		f.Cancel(id)
		expect(t, f, id, canceled)
		if f.Alive(id) {
			t.Error("the job outlived its result")
		}
		return id
	}
	nudged := cancel()
	w.ToNATS.Cut() // only a heartbeat can bring the news
	unnudged := cancel()
	w.ToNATS.Heal()

	finished := expectService(t, f)
	f.Cancel(finished.ID)

	orphan := f.Hold(idempotent(f.Job("hold")))
	w.Kill()
	f.Cancel(orphan)
	w.Restart()
	f.Wait(orphan)

	awaitRetries(t, f)
	expect(t, f, nudged, canceled)
	expect(t, f, unnudged, canceled)
	expect(t, f, finished.ID, succeeded("ok\n"))
	expect(t, f, orphan, lostWithWorker)
}

func TestStartWithinSparesAJobThatHasStarted(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, Templates: []string{"unserved: {<<: *actor, group: nobody}"}})
	s := scene{Fleet: f, t: t}
	expectService(t, f)
	for within := 1.0; ; within *= 2 {
		job := f.Job("hold", "print spared")
		job.StartWithinS = within
		if s.reaches(f.Submit(job), func() bool { return f.Starts(job.ID) == 1 }) {
			// Deadlines are dealt with in order, so the job's has passed once a later one has.
			later := f.Job()
			later.Template, later.StartWithinS = "unserved", within
			expect(t, f, f.Submit(later), ending{status: api.StatusExpired, code: api.CodeStartExpired})
			f.Release(job.ID)
			expect(t, f, job.ID, succeeded("spared\n"))
			return
		}
	}
}
