//go:build linux

package faults_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

// startWatched starts a fleet of one worker, and returns a way to call that worker's probes.
func startWatched(t *testing.T, templates ...string) (_ *fleet.Fleet, get func(path string) (status int, body string)) {
	t.Helper()
	f := start(t, fleet.Config{Templates: templates})
	address := fmt.Sprint("127.0.0.1:", testenv.Port(t))
	f.AddWorker("--metrics-listen=" + address)
	return f, func(path string) (int, string) {
		reply, err := http.Get("http://" + address + path)
		testenv.Must(t, err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		testenv.Must(t, err)
		return reply.StatusCode, string(body)
	}
}

func onlyWorker(t *testing.T, f *fleet.Fleet) api.Worker {
	t.Helper()
	workers, err := f.Client.Workers(f.Context())
	testenv.Must(t, err)
	return workers[0]
}

// breakSandboxes keeps any new sandbox of a worker from starting, while containerd still answers.
func breakSandboxes(t *testing.T, w *fleet.Worker) (mend func()) {
	t.Helper()
	guest := filepath.Join(w.Dir, "runner", runner.GuestName)
	testenv.Must(t, os.Chmod(guest, 0o644))
	return func() { testenv.Must(t, os.Chmod(guest, 0o755)) }
}

func TestWorkerThatCanMakeNoSandboxTakesNothingUntilItCan(t *testing.T) {
	f, get := startWatched(t, "cold: {<<: *actor, pool: {min: 0}}")
	w := f.Workers[0]
	expectService(t, f)
	f.Eventually("there is a used sandbox and a spare", func() bool { return onlyWorker(t, f).Pool.Ready == 2 })
	mend := breakSandboxes(t, w)
	var backlog []string
	for range 8 {
		job := f.Job("print waited")
		job.Template = "cold"
		backlog = append(backlog, f.Submit(job))
	}
	f.Eventually("the worker is faulty and holds no job", func() bool {
		if first := f.Get(backlog[0]); first.Status.Final() {
			t.Fatalf("a job has ended as %s: %v", first.Status, first.Error)
		}
		return onlyWorker(t, f).State == api.WorkerFaulty && w.Held() == 0
	})
	if fault := onlyWorker(t, f).Fault; !strings.Contains(fault, "permission denied") {
		t.Errorf("the fault does not name its cause: %s", fault)
	}
	if status, _ := get("/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("/readyz answers %d", status)
	}

	mend()
	for _, id := range backlog {
		expect(t, f, id, succeeded("waited\n"))
	}
	f.Eventually("the worker is active", func() bool { return onlyWorker(t, f).State == api.WorkerActive })
	if status, _ := get("/readyz"); status != http.StatusOK {
		t.Errorf("/readyz answers %d", status)
	}
}

func TestIdleWorkerFindsOutThatItCanMakeNoSandbox(t *testing.T) {
	f, get := startWatched(t)
	w := f.Workers[0]
	f.Eventually("there is a spare", func() bool { return onlyWorker(t, f).Pool.Ready == 1 })
	mend := breakSandboxes(t, w)
	w.KillSandbox(w.Sandboxes()[0])
	awaitReadiness := func(want int) {
		f.Eventually(fmt.Sprint("/readyz answers ", want), func() bool {
			status, _ := get("/readyz")
			return status == want
		})
	}
	awaitReadiness(http.StatusServiceUnavailable)
	mend()
	awaitReadiness(http.StatusOK)
	expectService(t, f)
}

func TestTemplateThatCannotStartLeavesTheWorkerActive(t *testing.T) {
	// runc gives up on an image whose /etc/passwd it cannot read.
	bad := testenv.NewImage(t, testenv.ImageConfig{}, testenv.ImageFile{Path: "/etc/passwd", Content: strings.Repeat("x", 1<<17)})
	f, get := startWatched(t,
		fmt.Sprintf("bad-image: {<<: *actor, image: {tarball: %q}}", testenv.DockerTarball(t, bad)),
		"bad-runtime: {<<: *actor, runtime: /bin/false}")
	for _, name := range []string{"bad-image", "bad-runtime"} {
		job := f.Job()
		job.Template = name
		expect(t, f, f.Submit(job), ending{status: api.StatusError, code: api.CodeSandboxFailed})
	}
	if status, _ := get("/readyz"); status != http.StatusOK || strings.Contains(f.Workers[0].Log(), "this worker is faulty") {
		t.Errorf("/readyz answers %d, after:\n%s", status, f.Workers[0].Log())
	}
	expectService(t, f)
}

func TestSandboxWhoseContainerIsReplacedIsNoLeak(t *testing.T) {
	f, get := startWatched(t, "named: {<<: *actor, runtime: io.containerd.runc.v2, pool: {min: 0}}")
	job := f.Job("print ok")
	job.Template = "named"
	expect(t, f, f.Submit(job), succeeded("ok\n"))
	f.Eventually("its sandbox has a new container", func() bool { return onlyWorker(t, f).Pool.Ready == 2 })
	_, metrics := get("/metrics")
	if leaked := regexp.MustCompile(`(?m)^sandq_worker_leaked_sandboxes.*`).FindString(metrics); !strings.HasSuffix(leaked, " 0") {
		t.Fatalf("got %q", leaked)
	}
}

func TestHostHoldsMoreSessionsThanAUserMayHaveKeyrings(t *testing.T) {
	const sessions = 220
	f := start(t, fleet.Config{Workers: 1, WorkerFlags: []string{
		fmt.Sprint("--max-sessions=", 2*sessions), "--session-memory-mb=100000",
	}})
	var starts errgroup.Group
	starts.SetLimit(4)
	for range sessions {
		starts.Go(func() error {
			_, err := f.Client.AcquireSession(f.Context(), api.SessionRequest{})
			return err
		})
	}
	testenv.Must(t, starts.Wait())
	f.Eventually("the worker has them all", func() bool { return onlyWorker(t, f).Sessions == sessions })
	expectService(t, f)
}
