//go:build linux

package runner_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
	"github.com/sandq/sandq/internal/testenv"
)

const testDiskMB = 512

// job builds a runner.Job.
type job struct {
	runner.Job
	stdin io.Reader
	// live is input that arrives while the job runs.
	live io.ReadCloser
}

func command(argv ...string) *job {
	return &job{Job: runner.Job{
		Command: func(string) []string { return argv },
		Limits:  api.Limits{TimeoutS: 120, CPUs: 2, MemoryMB: 512, DiskMB: testDiskMB, PIDs: 256},
	}}
}

func shell(script string) *job { return command("bash", "-c", script) }

func python(code string) *job { return command("python3", "-c", code) }

func (j *job) limit(limits api.Limits) *job {
	j.Limits = limits.Or(j.Limits)
	return j
}

func (j *job) as(user string) *job {
	j.User = user
	return j
}

func (j *job) in(cwd string) *job {
	j.Cwd = cwd
	return j
}

func (j *job) feed(stdin string) *job {
	j.stdin = strings.NewReader(stdin)
	return j
}

func (j *job) file(path string, mode uint32, content string) *job {
	j.Files = append(j.Files, inputFile(path, mode, content))
	return j
}

func inputFile(path string, mode uint32, content string) runner.File {
	return runner.File{Path: path, Mode: mode, Size: int64(len(content)), Open: func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(content)), nil
	}}
}

type result struct {
	runner.Outcome
	stdout, stderr string
}

func (r result) String() string {
	return fmt.Sprintf("%+v\nstdout: %.2000q\nstderr: %.2000q", r.Outcome, r.stdout, r.stderr)
}

func (r result) ended(t *testing.T, status api.Status, code int) result {
	t.Helper()
	if r.Status != status || r.ExitCode != code {
		t.Fatalf("want %s with code %d, got %v", status, code, r)
	}
	return r
}

// printed checks that the job succeeded with exactly this output.
func (r result) printed(t *testing.T, stdout string) {
	t.Helper()
	if r.ended(t, api.StatusSucceeded, 0).stdout != stdout {
		t.Fatalf("want stdout %.2000q, got %v", stdout, r)
	}
}

func (r result) complained(t *testing.T, text string) {
	t.Helper()
	if !strings.Contains(r.stderr, text) {
		t.Fatalf("want %q on stderr, got %v", text, r)
	}
}

// startSandbox starts a sandbox for one test.
func startSandbox(t *testing.T, r *machine.Machine, img *runner.Image) runner.Sandbox {
	t.Helper()
	s := r.NewSandboxOn("", img, testDiskMB)
	t.Cleanup(func() { testenv.Must(t, s.Destroy(context.Background())) })
	testenv.Must(t, s.Start(t.Context()))
	return s
}

// sharedSandbox returns the pooled sandbox, which is replaced only after a test has failed.
func sharedSandbox(t *testing.T) runner.Sandbox {
	t.Helper()
	t.Cleanup(func() {
		if t.Failed() && pooled != nil {
			testenv.Must(t, pooled.Destroy(context.Background()))
			pooled = nil
		}
	})
	if pooled == nil {
		pooled = mainRunner.NewSandboxOn("", defaultImage, testDiskMB)
		testenv.Must(t, pooled.Start(t.Context()))
	}
	return pooled
}

func run(t *testing.T, j *job) result {
	t.Helper()
	return runIn(t, sharedSandbox(t), j)
}

// runIn runs a job and readies the sandbox for the next.
func runIn(t *testing.T, s runner.Sandbox, j *job) result {
	t.Helper()
	res, err := launch(t.Context(), t, s, j).wait()
	testenv.Must(t, err)
	testenv.Must(t, s.Reset(t.Context()))
	return res
}

// refused checks that staging the job fails with this code and names what is at fault.
func refused(t *testing.T, s runner.Sandbox, j *job, code api.Code, mention string) {
	t.Helper()
	err := s.Stage(t.Context(), &j.Job)
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Code != code || !strings.Contains(refusal.Message, mention) {
		t.Fatalf("want %s that mentions %q, got %v", code, mention, err)
	}
	testenv.Must(t, s.Reset(t.Context()))
}

// running is a job that has been launched.
type running struct {
	stdout, stderr lockedBuffer
	wait           func() (result, error)
}

func launch(ctx context.Context, t *testing.T, s runner.Sandbox, j *job) *running {
	t.Helper()
	testenv.Must(t, s.Stage(ctx, &j.Job))
	r := &running{}
	var outcome runner.Outcome
	var err error
	var done sync.WaitGroup
	done.Go(func() {
		outcome, err = s.Run(ctx, runner.Streams{Stdin: j.stdin, Feed: j.live, Stdout: &r.stdout, Stderr: &r.stderr})
	})
	t.Cleanup(done.Wait)
	r.wait = func() (result, error) {
		done.Wait()
		return result{outcome, r.stdout.String(), r.stderr.String()}, err
	}
	return r
}

// launchHeld starts a job that prints "started", waits until it is released, and prints "finished".
func launchHeld(t *testing.T, s runner.Sandbox) (r *running, release func()) {
	t.Helper()
	j := shell("echo started; cat; echo finished")
	stdin, feeder := io.Pipe()
	j.live, release = stdin, func() { _ = feeder.Close() }
	r = launch(t.Context(), t, s, j)
	t.Cleanup(release)
	r.await(t, "started\n")
	return r, release
}

func (r *running) await(t *testing.T, text string) {
	t.Helper()
	testenv.Eventually(t, "the job prints "+text, func() bool { return strings.Contains(r.stdout.String(), text) })
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// members returns the host's ids of the processes in a sandbox's "job" or "guest" cgroup.
func members(t *testing.T, cfg machine.Config, s runner.Sandbox, cgroup string) []string {
	t.Helper()
	name := machine.Namespace(cfg.WorkerID, cfg.Dir) + "." + s.ID() + "/" + cgroup + "/cgroup.procs"
	paths := glob("/sys/fs/cgroup/"+name, "/sys/fs/cgroup/pids/"+name)
	if len(paths) != 1 {
		t.Fatalf("want one %s, got %v", name, paths)
	}
	pids, err := os.ReadFile(paths[0])
	testenv.Must(t, err)
	return strings.Fields(string(pids))
}
