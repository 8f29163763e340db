//go:build linux

package faults_test

import (
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

var sessionFleet = fleet.Config{Workers: 1, WorkerFlags: []string{"--sessions-on-stop=end"}, DispatcherFlags: []string{"--session-grace=1h"}}

func acquire(t *testing.T, f *fleet.Fleet, request api.SessionRequest) *api.Session {
	t.Helper()
	session, err := f.Client.AcquireSession(f.Context(), request)
	testenv.Must(t, err)
	return session
}

func in(session *api.Session, job api.JobRequest) api.JobRequest {
	job.Session = session.ID
	return job
}

// remember leaves a program in a session, and returns the check that it is still there.
func remember(t *testing.T, f *fleet.Fleet, session *api.Session) (recall func()) {
	t.Helper()
	first := in(session, f.Job("print here"))
	expect(t, f, f.Submit(first), succeeded("here\n"))
	return func() {
		t.Helper()
		job, err := f.Client.Run(f.Context(), in(session, api.JobRequest{Argv: []string{first.Argv[0], "print still here"}}))
		if err != nil || job.Stdout != "still here\n" {
			t.Fatalf("got %+v, %v", job, err)
		}
	}
}

func awaitSession(t *testing.T, f *fleet.Fleet, session *api.Session, state api.SessionState, reason api.SessionReason) {
	t.Helper()
	var now *api.Session
	f.Eventually("the session is "+string(state), func() bool {
		var err error
		now, err = f.Client.GetSession(f.Context(), session.ID)
		testenv.Must(t, err)
		return now.State == state || now.State.Final()
	})
	if now.State != state || now.Reason != reason {
		t.Fatalf("the session is %s (%s); want %s (%s)", now.State, now.Reason, state, reason)
	}
}

func TestSessionsOutliveTheirWorkersProcess(t *testing.T) {
	f := start(t, sessionFleet)
	w := f.Workers[0]
	busy, paused, doomed := acquire(t, f, api.SessionRequest{}), acquire(t, f, api.SessionRequest{}), acquire(t, f, api.SessionRequest{})
	recallBusy, recallPaused := remember(t, f, busy), remember(t, f, paused)
	_, err := f.Client.PauseSession(f.Context(), paused.ID)
	testenv.Must(t, err)
	brief := f.Hold(in(doomed, f.Job("hold")))
	sandbox := w.SandboxOf(brief)
	f.Release(brief)
	f.Wait(brief)
	running, waiting := f.Hold(in(busy, f.Job("hold"))), f.Submit(in(busy, f.Job("print next")))
	w.Kill()
	_, err = f.Client.SetLifetime(f.Context(), doomed.ID, api.Lifetime{TTLS: new(2.0)})
	testenv.Must(t, err)
	w.Restart()

	expect(t, f, running, lostWithWorker)
	if f.Alive(running) {
		t.Error("the lost job still runs")
	}
	expect(t, f, waiting, succeeded("next\n"))
	recallBusy()
	recallPaused()
	awaitSession(t, f, doomed, api.SessionEnded, api.ReasonTTL)
	f.Eventually("the expired session's sandbox is gone", func() bool { return !w.SandboxAlive(sandbox) })
}

func TestWorkerCanLeaveItsSessionsToItsNextProcess(t *testing.T) {
	f := start(t, fleet.Config{DispatcherFlags: sessionFleet.DispatcherFlags})
	w := f.AddWorker("--sessions-on-stop=keep")
	session := acquire(t, f, api.SessionRequest{})
	recall := remember(t, f, session)
	w.Terminate()
	w.AwaitEnd()
	w.Restart()
	recall()
	_, err := f.Client.DeleteSession(f.Context(), session.ID)
	testenv.Must(t, err)
}

func TestSessionWhoseSandboxDiesIsLostAndItsKeyGetsANewOne(t *testing.T) {
	f := start(t, sessionFleet)
	w := f.Workers[0]
	session := acquire(t, f, api.SessionRequest{Key: "chat"})
	running := f.Hold(in(session, f.Job("hold")))
	w.KillSandbox(w.SandboxOf(running))
	expect(t, f, running, ending{status: api.StatusLost, code: api.CodeSessionLost, starts: 1})
	awaitSession(t, f, session, api.SessionLost, api.ReasonSandboxLost)

	next := acquire(t, f, api.SessionRequest{Key: "chat"})
	if !next.Created || next.Replaced != session.ID {
		t.Errorf("got %+v", next)
	}
	brief := f.Hold(in(next, f.Job("hold")))
	sandbox := w.SandboxOf(brief)
	f.Release(brief)
	f.Wait(brief)
	w.KillSandbox(sandbox)
	f.Eventually("the sandbox is dead", func() bool { return !w.SandboxAlive(sandbox) })
	job, err := f.Client.Run(f.Context(), in(next, f.Job("print hi")))
	why, refused := errors.AsType[*api.Error](err)
	if !refused && err == nil && job.ExitCode == nil && job.Status == api.StatusError {
		why = job.Error
	}
	if why == nil || why.Code != api.CodeSessionLost {
		t.Errorf("got %+v, %v", job, err)
	}
}

func TestSessionsOfAWorkerThatStaysAwayAreLostAndLaterDestroyed(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, WorkerExpiry: queue.DefaultWorkerExpiry, WorkerFlags: sessionFleet.WorkerFlags, DispatcherFlags: []string{"--session-grace=3s"}})
	w := f.Workers[0]
	session := acquire(t, f, api.SessionRequest{})
	running, waiting := f.Hold(in(session, f.Job("hold"))), f.Submit(in(session, f.Job()))
	sandbox := w.SandboxOf(running)
	w.Kill()
	awaitSession(t, f, session, api.SessionLost, api.ReasonWorkerLost)
	expect(t, f, waiting, ending{status: api.StatusError, code: api.CodeSessionLost})
	w.Restart()
	f.Eventually("the sandbox is gone", func() bool { return !w.SandboxAlive(sandbox) })
}

func TestDrainingWorkerServesItsSessionsAndThenEndsThem(t *testing.T) {
	f := start(t, fleet.Config{})
	w := f.AddWorker("--drain-timeout=1h")
	session := acquire(t, f, api.SessionRequest{})
	recall := remember(t, f, session)
	w.Terminate()
	f.Eventually("the worker drains", func() bool {
		workers, err := f.Client.Workers(f.Context())
		return err == nil && len(workers) == 1 && workers[0].Draining
	})
	other := f.AddWorker("--drain-timeout=1s")
	next := acquire(t, f, api.SessionRequest{})
	if next.Worker != other.ID {
		t.Errorf("a new session went to %s", next.Worker)
	}
	recall()
	_, err := f.Client.DeleteSession(f.Context(), session.ID)
	testenv.Must(t, err)
	w.AwaitEnd()

	other.Terminate()
	awaitSession(t, f, next, api.SessionEnded, api.ReasonDrained)
	other.AwaitEnd()
}

func TestOldestParkedSessionMakesWayAndForksSpreadOverWorkers(t *testing.T) {
	f := start(t, fleet.Config{Workers: 2, WorkerFlags: []string{"--sessions-on-stop=end", "--max-sessions=2"}})
	origin := acquire(t, f, api.SessionRequest{})
	recall := remember(t, f, origin)
	forks, err := f.Client.ForkSession(f.Context(), origin.ID, api.ForkRequest{Count: 3})
	testenv.Must(t, err)
	i := slices.IndexFunc(forks, func(fork api.Session) bool { return fork.Worker != origin.Worker })
	if i < 0 {
		t.Fatalf("all forks are on %s", origin.Worker)
	}
	oldest, w := &forks[i], f.Workers[slices.IndexFunc(f.Workers, func(w *fleet.Worker) bool { return w.ID == forks[i].Worker })]
	list, err := f.Client.Files(oldest.ID).List(f.Context(), api.FileSearch{}, 1)
	if err != nil || len(list.Files) != 1 {
		t.Fatalf("the fork has %+v, %v", list, err)
	}
	_, err = f.NewClient(client.Config{Patience: -1}).AcquireSession(f.Context(), api.SessionRequest{})
	expectHint(t, err, api.CodeSessionsFull, "")

	held := f.Hold(in(oldest, f.Job("hold")))
	sandbox := w.SandboxOf(held)
	busy := w.CPUWeight(sandbox)
	f.Release(held)
	f.Wait(held)
	if idle := w.CPUWeight(sandbox); idle != busy/10 || idle == 0 {
		t.Errorf("the session's CPU weight is %d with a job, and %d without", busy, idle)
	}
	for _, session := range []*api.Session{oldest, origin} {
		_, err := f.Client.ReleaseSession(f.Context(), session.ID)
		testenv.Must(t, err)
	}
	acquire(t, f, api.SessionRequest{})
	awaitSession(t, f, oldest, api.SessionEnded, api.ReasonEvicted)
	f.Eventually("its sandbox is gone", func() bool { return !w.SandboxAlive(sandbox) })
	recall()
}

func TestIdleTimeoutCutsNoTransfer(t *testing.T) {
	f := start(t, sessionFleet)
	session := acquire(t, f, api.SessionRequest{Limits: api.Limits{DiskMB: 128}})
	content, feed := io.Pipe()
	uploaded := make(chan error, 1)
	var file *api.FileInfo
	go func() {
		var err error
		file, err = f.Client.Files(session.ID).Upload(f.Context(), "big", content, client.WriteOptions{})
		uploaded <- err
		_ = content.CloseWithError(err)
	}()
	half := make([]byte, 32<<20) // more than all buffers on the way, so the guest is writing
	_, err := feed.Write(half)
	testenv.Must(t, err)
	_, err = f.Client.SetLifetime(f.Context(), session.ID, api.Lifetime{IdleTimeoutS: new(0.01), OnIdle: api.OnIdleKill})
	testenv.Must(t, err)
	awaitSession(t, f, session, api.SessionEnded, api.ReasonIdle)
	f.Eventually("the worker has heard of the end", func() bool {
		unheard, err := f.Ledger.SIsMember(f.Context(), "sandq:dirty:"+f.Workers[0].ID, "default:"+session.ID).Result()
		return err == nil && !unheard
	})
	_, err = feed.Write(half)
	testenv.Must(t, errors.Join(err, feed.Close(), <-uploaded))
	if file.Size != 64<<20 {
		t.Errorf("the file has %d bytes", file.Size)
	}
}
