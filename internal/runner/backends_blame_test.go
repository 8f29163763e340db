//go:build linux

package runner_test

import (
	"bytes"
	"context"
	"io"
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
	"github.com/sandq/sandq/internal/testenv"
)

func testEarlyCancel(t *testing.T, b *backend) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	j := command("sleep", "777")
	j.Env = map[string]string{}
	for i := range 10_000 { // which slow the start, so that a kill can overtake it
		j.Env["V"+strconv.Itoa(i)] = "v"
	}
	for range 3 {
		s := b.fresh(t)
		testenv.Must(t, s.Stage(t.Context(), &j.Job))
		if outcome, err := s.Run(ctx, runner.Streams{Stdout: io.Discard, Stderr: io.Discard}); err != nil || outcome.Status != api.StatusCanceled {
			t.Fatalf("got %+v, and %v", outcome, err)
		}
	}
}

func testCPUTimeAfterUlimit(t *testing.T, b *backend) {
	const spin = "bash -c 'while :; do :; done'"
	limits, s := api.Limits{CPUTimeS: 0.2, TimeoutS: 30}, b.session(t)
	check := func(res result) {
		t.Helper()
		res.ended(t, api.StatusTimedOut, 137)
		if res.CPU < api.Seconds(limits.CPUTimeS) || res.Wall >= api.Seconds(limits.TimeoutS) {
			t.Fatal(res)
		}
	}
	check(b.run(t, shell("ulimit -m 262144; exec "+spin).limit(limits)))
	for _, script := range []string{"exec " + spin, "(" + spin + " &); sleep 777", "setsid " + spin + " & wait"} {
		check(within(t, s, shell("ulimit -m 262144; "+script).limit(limits)))
	}
}

func TestGVisorStartsWhateverABuildMakesOfPasswd(t *testing.T) {
	b := &backend{runtime: api.RuntimeGVisor, cfg: mainConfig, runner: mainRunner, image: defaultImage}
	defer b.discard(t)
	for _, build := range []string{`head -c 100000 /dev/zero | tr '\0' x >/etc/passwd`, "rm /etc/passwd; mkfifo /etc/passwd || mkdir /etc/passwd"} {
		b.run(t, shell(build)).ended(t, api.StatusSucceeded, 0)
		step(t, b.shared, command("echo", "up")).printed(t, "up\n")
	}
}

func TestForkRefusedInAnEarlierJobTakesNoBlame(t *testing.T) {
	b := &backend{runtime: runcShim, cfg: mainConfig, runner: mainRunner, image: defaultImage}
	sandbox := b.start(t)
	s, err := sandbox.Keep(t.Context(), "name", &command().Job)
	defer func() { testenv.Must(t, s.Destroy(context.Background())) }()
	testenv.Must(t, err)
	hold := func(code string) (*running, io.Closer) {
		j := python("import os, signal, sys\nprint('up', flush=True)\nsys.stdin.read()\n" + code)
		stdin, feeder := io.Pipe()
		j.live = stdin
		r, _ := begin(t.Context(), t, s, j)
		r.await(t, "up\n")
		return r, feeder
	}
	name := machine.Namespace(b.cfg.WorkerID, b.cfg.Dir) + "." + sandbox.ID() + "/*/pids.max"
	limit := func(most string) {
		for _, path := range glob("/sys/fs/cgroup/"+name, "/sys/fs/cgroup/pids/"+name) {
			testenv.Must(t, os.WriteFile(path, []byte(most), 0))
		}
	}

	r, feeder := hold("try: os.fork()\nexcept OSError: print('refused', flush=True)\nsignal.pause()")
	limit("1")
	_ = feeder.Close()
	r.await(t, "refused\n")
	limit("max")
	kill := func(word string) {
		for _, pid := range b.processes(t, sandbox.ID()) {
			if command, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline"); bytes.Contains(command, []byte(word)) {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	}
	kill("python")
	r.result(t).ended(t, api.StatusFailed, 137)

	r, feeder = hold("")
	kill("guest")
	_ = feeder.Close()
	if res, err := r.wait(); err == nil {
		t.Fatalf("our failure became the verdict %v", res)
	}
}
