package faults_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

func writeFile(t *testing.T, f *fleet.Fleet, session *api.Session, content string) {
	t.Helper()
	_, err := f.Client.Files(session.ID).WriteFile(f.Context(), "file", []byte(content), client.WriteOptions{})
	testenv.Must(t, err)
}

func expectFile(t *testing.T, f *fleet.Fleet, session *api.Session, want string) {
	t.Helper()
	got, err := f.Client.Files(session.ID).ReadFile(f.Context(), "file", api.FileRange{})
	if err != nil || string(got) != want {
		t.Fatalf("the file has %.100q, %v; want %.100q", got, err, want)
	}
}

func TestStoppingWorkerLeavesSessionsAndBackgroundJobsToItsNextProcess(t *testing.T) {
	f := start(t, fleet.Config{DispatcherFlags: sessionFleet.DispatcherFlags})
	w := f.AddWorker("--drain-timeout=1h") // which the stop must not wait for
	session := acquire(t, f, api.SessionRequest{})
	recall := remember(t, f, session)
	server := in(session, f.Job("print before", "hold", "print between", "hold", "print after"))
	server.Background = true
	f.Hold(server)

	w.Terminate()
	w.AwaitEnd()
	f.Release(server.ID) // so it prints while no worker reads
	w.Restart()
	recall()
	w.Terminate()
	w.AwaitEnd()
	w.Restart()
	f.Release(server.ID)
	expect(t, f, server.ID, succeeded("before\nbetween\nafter\n"))
}

func TestSessionsOfAStoppedWorkerThatStaysAwayHibernate(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, DispatcherFlags: []string{"--session-grace=1s"}})
	w := f.Workers[0]
	session := acquire(t, f, api.SessionRequest{})
	writeFile(t, f, session, "saved at the stop")
	server := in(session, f.Job("hold"))
	server.Background = true
	sandbox := w.SandboxOf(f.Hold(server))
	w.Terminate()
	awaitSession(t, f, session, api.SessionHibernated, api.ReasonDrained)
	if job := f.Wait(server.ID); job.Error == nil || job.Status == api.StatusSucceeded {
		t.Errorf("the background job is %+v", job.JobInfo)
	}

	f.AddWorker()
	expectFile(t, f, session, "saved at the stop")
	writeFile(t, f, session, "newer")
	w.Restart()
	f.Eventually("the old sandbox is gone", func() bool { return !w.SandboxAlive(sandbox) })
	expectFile(t, f, session, "newer")
}

func TestWorkerThatIsStoppedWhileItStartsSavesTheSessionsOfItsKilledProcess(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, DispatcherFlags: []string{"--session-grace=1s"}, WorkerFlags: []string{"--checkpoint-interval=1h"}})
	w := f.Workers[0]
	session := acquire(t, f, api.SessionRequest{})
	writeFile(t, f, session, "in no checkpoint")
	w.Kill()
	w.ToRedis.Cut()
	logged := len(w.Log())
	w.Launch()
	f.Eventually("the worker waits for Redis", func() bool { return strings.Contains(w.Log()[logged:], "Redis") })
	w.Terminate()
	w.ToRedis.Heal()
	awaitSession(t, f, session, api.SessionHibernated, api.ReasonDrained)
	w.Restart()
	expectFile(t, f, session, "in no checkpoint")
}

func TestUninstallRemovesWhatAWorkerHasLeftAndKeepsTheFiles(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, DispatcherFlags: []string{"--session-grace=1h"}})
	w := f.Workers[0]
	session := acquire(t, f, api.SessionRequest{})
	writeFile(t, f, session, "kept")
	w.Terminate()
	if w.AwaitEnd(); len(w.Traces()) == 0 {
		t.Fatal("the worker has not left its session running")
	}
	flags := w.Flags
	w.Flags = append(slices.Clone(flags), "--remove-leftovers")
	w.Launch()
	if ending := w.AwaitEnd(); !strings.Contains(ending, "(exit status 0)") {
		t.Fatal(ending)
	}
	f.AwaitNone(w.Traces)
	w.Flags = flags
	w.Restart()
	expectFile(t, f, session, "kept")
}

func TestDrainingWorkerServesItsSessionsAndThenHibernatesThem(t *testing.T) {
	f := start(t, fleet.Config{})
	w := f.AddWorker("--sessions-on-stop=drain", "--drain-timeout=1h")
	session := acquire(t, f, api.SessionRequest{})
	recall := remember(t, f, session)
	w.Terminate()
	f.Eventually("the worker drains", func() bool {
		workers, err := f.Client.Workers(f.Context())
		return err == nil && len(workers) == 1 && workers[0].Draining
	})
	other := f.AddWorker("--sessions-on-stop=drain", "--drain-timeout=1s")
	next := acquire(t, f, api.SessionRequest{})
	if next.Worker != other.ID {
		t.Errorf("a new session went to %s", next.Worker)
	}
	recall()
	_, err := f.Client.DeleteSession(f.Context(), session.ID)
	testenv.Must(t, err)
	w.AwaitEnd()

	writeFile(t, f, next, "drained")
	server := in(next, f.Job("hold"))
	server.Background = true
	f.Hold(server)
	other.Terminate()
	awaitSession(t, f, next, api.SessionHibernated, api.ReasonDrained)
	expect(t, f, server.ID, ending{status: api.StatusCanceled, code: api.CodeSessionHibernated, starts: 1})
	other.AwaitEnd()
	w.Restart()
	expectFile(t, f, next, "drained")
}

func TestSessionsPackOntoWorkersAndTheOldestParkedOneHibernatesToMakeWay(t *testing.T) {
	f := start(t, fleet.Config{Workers: 2, WorkerFlags: []string{"--max-sessions=2"}})
	origin := acquire(t, f, api.SessionRequest{})
	recall := remember(t, f, origin)
	if second := acquire(t, f, api.SessionRequest{}); second.Worker != origin.Worker {
		t.Errorf("two sessions are on %s and %s", origin.Worker, second.Worker)
	}
	forks, err := f.Client.ForkSession(f.Context(), origin.ID, api.ForkRequest{Count: 2})
	testenv.Must(t, err)
	oldest := &forks[0]
	w := f.Workers[slices.IndexFunc(f.Workers, func(w *fleet.Worker) bool { return w.ID == oldest.Worker })]
	list, err := f.Client.Files(oldest.ID).List(f.Context(), api.FileSearch{}, 1)
	if err != nil || len(list.Files) != 1 {
		t.Fatalf("the fork has %+v, %v", list, err)
	}
	_, err = f.NewClient(client.Config{Patience: -1}).AcquireSession(f.Context(), api.SessionRequest{})
	expectHint(t, err, api.CodeSessionsFull, "")

	held := f.Hold(in(oldest, f.Job("hold")))
	sandbox := w.SandboxOf(held)
	f.Release(held)
	f.Wait(held)
	writeFile(t, f, oldest, "evicted")
	for _, session := range []*api.Session{oldest, origin} {
		_, err := f.Client.ReleaseSession(f.Context(), session.ID)
		testenv.Must(t, err)
	}
	acquire(t, f, api.SessionRequest{})
	awaitSession(t, f, oldest, api.SessionHibernated, api.ReasonEvicted)
	f.Eventually("its sandbox is gone", func() bool { return !w.SandboxAlive(sandbox) })

	expectFile(t, f, oldest, "evicted") // for which the other parked one makes way
	awaitSession(t, f, origin, api.SessionHibernated, api.ReasonEvicted)
	_, err = f.Client.DeleteSession(f.Context(), oldest.ID)
	testenv.Must(t, err)
	recall()
}
