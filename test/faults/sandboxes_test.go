//go:build linux

package faults_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

func TestOnlyIdempotentJobsAreRetriedAndOnlyAfterOurOwnFailure(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1})
	w := f.Workers[0]
	failing, plain := f.Submit(idempotent(f.Job("exit 3"))), f.Hold(f.Job("hold"))
	slow := idempotent(f.Job("hold"))
	slow.Limits.TimeoutS = 0.05
	f.Submit(slow)
	w.KillSandbox(w.SandboxOf(plain))
	f.Wait(plain)

	job := idempotent(f.Job("print hello", "hold"))
	output, err := f.Bus.SubscribeSync(api.OutputSubject("default", job.ID))
	testenv.Must(t, err)
	testenv.Must(t, f.Bus.Flush())
	f.Submit(job)
	var killed time.Time
	for i, backOff := range []time.Duration{0, 500 * time.Millisecond, 2 * time.Second} {
		message, err := output.NextMsgWithContext(f.Context())
		testenv.Must(t, err)
		var chunk api.OutputMessage
		testenv.Must(t, codec.Unmarshal(message.Data, &chunk))
		if chunk.Attempt != i+1 || chunk.Offset != 0 || string(chunk.Data) != "hello\n" {
			t.Fatalf("attempt %d sent %+v", i+1, chunk)
		}
		if pause := time.Since(killed); pause < backOff {
			t.Errorf("attempt %d came after only %v", i+1, pause)
		}
		sandbox := w.SandboxOf(job.ID)
		killed = time.Now()
		w.KillSandbox(sandbox)
		f.Eventually("the dead sandbox is evicted", func() bool { return !slices.Contains(w.Sandboxes(), sandbox) })
	}
	if final := expect(t, f, job.ID, ending{api.StatusLost, api.CodeSandboxLost, 3, "hello\n"}); !final.Error.Retryable {
		t.Error("an idempotent job is not called safe to submit again")
	}

	// By now, any retry of these would have started.
	expect(t, f, failing, ending{status: api.StatusFailed, starts: 1})
	expect(t, f, slow.ID, ending{status: api.StatusTimedOut, starts: 1})
	expect(t, f, plain, ending{status: api.StatusLost, code: api.CodeSandboxLost, starts: 1})
}

func TestBrokenConnectionNeitherRerunsTheJobNorEvictsTheSandbox(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1})
	w := f.Workers[0]
	job := f.Job("print before", "hold", "print after")
	sandbox := w.SandboxOf(f.Submit(job))
	for range 3 {
		w.BreakConnection(sandbox)
	}
	f.Release(job.ID)
	expect(t, f, job.ID, succeeded("before\nafter\n"))

	// Until its reset is done, a job may be given another sandbox.
	f.Eventually("the sandbox serves again", func() bool {
		pair := []string{f.Hold(f.Job("hold")), f.Hold(f.Job("hold"))}
		used := w.SandboxOf(pair[0]) == sandbox || w.SandboxOf(pair[1]) == sandbox
		for _, id := range pair {
			f.Release(id)
			expect(t, f, id, succeeded(""))
		}
		return used
	})
}

func TestSandboxThatDiesWhileIdleIsReplacedAndNoJobNotices(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1})
	w := f.Workers[0]
	expectService(t, f)
	f.Eventually("there is a used sandbox and a spare", func() bool { return len(w.Sandboxes()) == 2 })
	dead := w.Sandboxes()
	for _, id := range dead {
		w.KillSandbox(id)
	}
	f.Eventually("their guests are gone", func() bool { return !slices.ContainsFunc(dead, w.SandboxAlive) })
	expectService(t, f)
	f.Eventually("both are replaced", func() bool {
		now := w.Sandboxes()
		return len(now) >= 2 && !slices.Contains(now, dead[0]) && !slices.Contains(now, dead[1])
	})
}

func TestContainerdRestartIsSurvived(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, Templates: []string{"cold: {<<: *actor, pool: {min: 0}}"}})
	w := f.Workers[0]
	short, long := f.Hold(f.Job("hold", "print during")), f.Hold(f.Job("hold", "print after"))
	f.Containerd.Kill()
	f.Release(short)
	expect(t, f, short, succeeded("during\n"))

	// This one needs a new sandbox.
	job := f.Job("print waited")
	job.Template = "cold"
	f.Submit(job)
	f.Eventually("the worker gives the job back", func() bool { return strings.Contains(w.Log(), "giving a job back") })
	expectSpared(t, f, w, job.ID)
	f.Containerd.Restart()
	expect(t, f, job.ID, succeeded("waited\n"))
	f.Release(long)
	expect(t, f, long, succeeded("after\n"))
}

func TestShimThatContainerdHasForgottenIsRemoved(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1})
	w := f.Workers[0]
	f.Eventually("there is a spare", func() bool { return len(w.Sandboxes()) == 1 })
	spare, shim := w.Sandboxes()[0], w.Traces()["shim"][0]
	f.Containerd.Kill()
	w.DisownSandbox(spare)
	f.Containerd.Restart()
	f.Eventually("containerd has killed the sandbox", func() bool { return !w.SandboxAlive(spare) })
	expectService(t, f)
	f.Eventually("its shim is gone", func() bool { return !slices.Contains(w.Traces()["shim"], shim) })
}

func TestJobsThatCannotStartEndOrSayWhyTheyWait(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, Templates: []string{"gpu: {<<: *actor, group: gpu}"}})
	registry := startRegistry(t, f)
	registry.open()
	badImage, unserved := idempotent(f.Job()), f.Job("print served")
	badImage.Image, unserved.Template = registry.image+"-missing", "gpu"
	f.Submit(badImage)
	f.Submit(unserved)

	job := expect(t, f, badImage.ID, ending{status: api.StatusError, code: api.CodeImageUnavailable})
	if !strings.Contains(job.Error.Message, badImage.Image) {
		t.Errorf("the error does not name the image: %v", job.Error)
	}
	expectPublished(t, f, job)
	expectService(t, f)

	if job := f.Get(unserved.ID); job.Status != api.StatusQueued || !strings.Contains(job.Waiting, `"gpu"`) {
		t.Errorf("the job is %s, waiting because %q", job.Status, job.Waiting)
	}
	f.AddWorker("--group=gpu")
	if job := expect(t, f, unserved.ID, succeeded("served\n")); job.Waiting != "" {
		t.Errorf("a final job is waiting because %q", job.Waiting)
	}
}
