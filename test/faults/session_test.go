//go:build linux

package faults_test

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

var sessionFleet = fleet.Config{Workers: 1, DispatcherFlags: []string{"--session-grace=1h"}}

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

func TestSessionOfAWorkerThatStaysAwayIsLostAndItsKeyRestoresTheCheckpoint(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, WorkerExpiry: queue.DefaultWorkerExpiry, DispatcherFlags: []string{"--session-grace=3s"},
		WorkerFlags: []string{"--checkpoint-interval=100ms"}})
	w := f.Workers[0]
	session := acquire(t, f, api.SessionRequest{
		Key: "chat", Labels: map[string]string{"user": "7"}, Lifetime: api.Lifetime{TTLS: new(3600.0), IdleTimeoutS: new(600.0), OnIdle: api.OnIdleKill},
	})
	writeFile(t, f, session, "checkpointed")
	written := time.Now()
	f.Eventually("a checkpoint has the file", func() bool {
		now, err := f.Client.GetSession(f.Context(), session.ID)
		testenv.Must(t, err)
		if now.SavedAt == nil || now.SavedAt.Before(written) {
			writeFile(t, f, session, "checkpointed") // a save that began too early may have found the file
			return false
		}
		return true
	})
	running, waiting := f.Hold(in(session, f.Job("hold"))), f.Submit(in(session, f.Job()))
	sandbox := w.SandboxOf(running)
	w.Kill()
	awaitSession(t, f, session, api.SessionLost, api.ReasonWorkerLost)
	expect(t, f, waiting, ending{status: api.StatusError, code: api.CodeSessionLost})
	w.Restart()
	f.Eventually("the sandbox is gone", func() bool { return !w.SandboxAlive(sandbox) })

	_, err := f.Client.ResumeSession(f.Context(), session.ID)
	if refusal, _ := errors.AsType[*api.Error](err); refusal == nil || refusal.Code != api.CodeSessionLost {
		t.Errorf("a call on the old id got %v", err)
	}
	restored := acquire(t, f, api.SessionRequest{Key: "chat"})
	if restored.Replaced != session.ID || restored.RestoredFrom == nil || restored.RestoredFrom.Before(written) {
		t.Errorf("got %+v", restored)
	}
	if restored.Labels["user"] != "7" || !restored.ExpiresAt.Equal(*session.ExpiresAt) || restored.IdleTimeoutS != 600 || restored.OnIdle != api.OnIdleKill {
		t.Errorf("it has not kept its labels and clocks: %+v", restored)
	}
	expectFile(t, f, restored, "checkpointed")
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
