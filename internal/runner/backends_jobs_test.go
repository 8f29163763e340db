//go:build linux

package runner_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/testenv"
)

// step runs a later step of the job that has run in s.
func step(t *testing.T, s runner.Sandbox, j *job) result {
	t.Helper()
	testenv.Must(t, s.Restage(t.Context(), &j.Job))
	var stdout, stderr bytes.Buffer
	outcome, err := s.Run(t.Context(), runner.Streams{Stdin: j.stdin, Stdout: &stdout, Stderr: &stderr})
	testenv.Must(t, err)
	return result{outcome, stdout.String(), stderr.String()}
}

func readFile(t *testing.T, files runner.Files, name string) string {
	t.Helper()
	var content bytes.Buffer
	_, err := files.ReadFile(t.Context(), name, 1<<30, &content)
	testenv.Must(t, err)
	return content.String()
}

func testStreamsAndFiles(t *testing.T, b *backend) {
	data := make([]byte, 1<<20)
	_, _ = rand.Read(data)
	j := command().file("sub/tool", 0o755, "#!/bin/sh\ncat /dev/stdin; echo \"$K $1\" >/dev/stderr; mkdir ../out; cp ../in ../out/copy\n").
		file("in", 0o644, string(data)).in("sub").feed(string(data))
	j.Env, j.Program = map[string]string{"K": "v"}, new(inputFile("tool", 0o644, "exec ./tool $0"))
	j.Command = func(program string) []string { return []string{"sh", program} }
	res := b.run(t, j)
	res.printed(t, string(data))
	if res.stderr != "v tool_1\n" || res.Wall <= 0 || res.PeakMemory <= 0 {
		t.Fatal(res)
	}
	found, err := b.shared.Files().Match(t.Context(), "out/**", 10)
	if err != nil || len(found.Paths) != 1 || readFile(t, b.shared.Files(), found.Paths[0]) != string(data) {
		t.Fatalf("got the outputs %+v, and %v", found, err)
	}
	refused(t, b.fresh(t), command("true").in("missing"), api.CodeCwdNotFound, "missing")
}

func testVerdicts(t *testing.T, b *backend) {
	b.run(t, command("no-such-tool")).ended(t, api.StatusFailed, 127).complained(t, "command not found")
	step(t, b.shared, command("/etc/passwd")).ended(t, api.StatusFailed, 126).complained(t, "permission denied")
	if res := step(t, b.shared, shell("yes | head -1; echo ${PIPESTATUS[0]}; kill -TERM $$")).ended(t, api.StatusFailed, 143); res.Signal != 15 || res.stdout != "y\n141\n" {
		t.Fatal(res)
	}
}

// ticking leaves a process that has left its session and its parent, and never stops writing. The file
// "ticker" has its id.
const ticking = `(setsid bash -c 'echo $$ >ticker; while :; do echo >>ticks; sleep 0.01; done' &); until [ -s ticks ]; do sleep 0.01; done; `

// tickerExists reports whether the process of ticking is in the shared sandbox.
func (b *backend) tickerExists(t *testing.T) bool {
	t.Helper()
	if b.runtime == api.RuntimeGVisor { // whose processes the host cannot see
		files := b.shared.Files()
		_, err := files.Stat(t.Context(), "/proc/"+strings.TrimSpace(readFile(t, files, "ticker"))+"/cmdline", false)
		return err == nil
	}
	return slices.ContainsFunc(b.processes(t, b.shared.ID()), func(pid int) bool {
		command, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
		return bytes.HasPrefix(command, []byte("bash\x00-c\x00echo $$ >ticker"))
	})
}

func (b *backend) wantNoTicker(t *testing.T) {
	t.Helper()
	if b.tickerExists(t) {
		t.Fatal("a process of the job still runs")
	}
}

// awaitGate returns once a cell's job has its process, and that waits at the start gate.
func awaitGate(t *testing.T, s runner.Sandbox) {
	t.Helper()
	testenv.Eventually(t, "the job's process waits at the gate", func() bool {
		return slices.ContainsFunc(members(t, mainConfig, s, "job"), func(pid string) bool {
			call, _ := os.ReadFile("/proc/" + pid + "/syscall")
			return bytes.HasPrefix(call, fmt.Appendf(nil, "%d 0x3 ", syscall.SYS_READ))
		})
	})
}

func testStops(t *testing.T, b *backend) {
	b.run(t, shell(ticking+"echo up")).printed(t, "up\n")
	b.wantNoTicker(t)

	res := b.run(t, shell("trap '' TERM; sleep 777").limit(api.Limits{TimeoutS: 0.3}))
	res.ended(t, api.StatusTimedOut, 137)
	if res.Wall < 300*time.Millisecond {
		t.Fatal(res)
	}
	res = b.run(t, shell("echo so far; (while :; do :; done &); sleep 777").limit(api.Limits{CPUTimeS: 0.5}))
	res.ended(t, api.StatusTimedOut, 137)
	if res.stdout != "so far\n" || res.CPU < 500*time.Millisecond || res.Wall >= 2*time.Minute {
		t.Fatal(res)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r := launch(ctx, t, b.fresh(t), shell(ticking+"echo up; sleep 777"))
	r.await(t, "up\n")
	if !b.tickerExists(t) {
		t.Fatal("the test cannot see a process that runs")
	}
	cancel()
	res, err := r.wait()
	testenv.Must(t, err)
	res.ended(t, api.StatusCanceled, 137)
	b.wantNoTicker(t)
}

func testPermit(t *testing.T, b *backend) {
	s, refusal := b.fresh(t), errors.New("another worker has it")
	testenv.Must(t, s.Stage(t.Context(), &shell("echo ran; touch ran").Job))
	var output bytes.Buffer
	_, err := s.Run(t.Context(), runner.Streams{Stdout: &output, Permit: func() error {
		if b.runtime == "" { // the others make no process before the permit
			awaitGate(t, s)
		}
		return refusal
	}})
	_, missing := s.Files().Stat(t.Context(), "ran", false)
	wantCode(t, missing, api.CodeFileNotFound)
	if !errors.Is(err, refusal) || output.Len() > 0 {
		t.Fatalf("got %v and the output %q", err, output.String())
	}
	if _, err := s.Run(t.Context(), runner.Streams{Stdout: io.Discard}); err == nil || s.Check(t.Context()) == nil {
		t.Fatal("a used cell ran its job, or passed the check")
	}
}

func testLaterSteps(t *testing.T, b *backend) {
	b.run(t, shell("mkdir lib; echo built >lib/a; ln -s $PWD/lib/a link; chmod 555 lib; rm in; echo too >${TMPDIR:-/tmp}/b").file("in", 0o644, "")).printed(t, "")
	for range 2 {
		step(t, b.shared, shell("echo *; cat link ${TMPDIR:-/tmp}/b; echo changed >lib/a; touch extra")).printed(t, "lib link\nbuilt\ntoo\n")
	}
}

func testNothingOfTheLastJob(t *testing.T, b *backend) {
	b.run(t, shell("mkdir d; touch d/x ~/left ${TMPDIR:-/tmp}/left; chmod 0 d")).printed(t, "")
	b.run(t, shell("[ ! -e d -a ! -e ~/left -a ! -e ${TMPDIR:-/tmp}/left ]")).printed(t, "")
}

func testDeadGuest(t *testing.T, b *backend) {
	defer b.discard(t)
	r, release := launchHeld(t, b.fresh(t))
	for _, pid := range b.processes(t, b.shared.ID()) {
		if command, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline"); bytes.Contains(command, []byte("guest")) || bytes.HasPrefix(command, []byte("runsc-sandbox")) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	release()
	if res, err := r.wait(); err == nil {
		t.Fatalf("our failure became the verdict %v", res)
	}
}

func testUnprivileged(t *testing.T, b *backend) {
	b.run(t, shell("id -u; echo ${"+unprivilegedVariable+"-unset}")).printed(t, "65534\nunset\n")
	refused(t, b.fresh(t), command("true").as("root"), api.CodeUnsupportedByRuntime, "user")
	for _, name := range []string{b.cfg.Dir + "/planted", "../../planted"} {
		refused(t, b.fresh(t), command("true").file(name, 0o644, ""), api.CodeUnsupportedByRuntime, "planted")
	}
	private := command("bash", "-c", `[ "$0" = "$TMPDIR/a" -a "$B" = "$TMPDIR/b" -a -f "$TMPDIR/job.sh" ]`, "/.sandq/tmp/a")
	private.Env, private.Program = map[string]string{"B": "/.sandq/tmp/b"}, new(inputFile("/tmp/job.sh", 0o644, ""))
	b.run(t, private).printed(t, "")
	for _, runtime := range []string{"", api.RuntimeGVisor} {
		wantCode(t, b.runner.NewSandboxOn(runtime, nil, testDiskMB).Start(t.Context()), api.CodeRuntimeUnavailable)
	}
}

func testIsolation(t *testing.T, b *backend) {
	res := b.run(t, python(`
import ctypes, os, signal, socket
libc = ctypes.CDLL(None)
os.kill(1, signal.SIGTERM)
libc.kill(-1, signal.SIGKILL)
print(os.getuid(), os.getppid(), os.listdir("/.sandq"), sorted(p for p in os.listdir("/proc") if p.isdigit()) == ["1", str(os.getpid())])
print(sorted(os.listdir("/proc/self/fd")), libc.umount2(b"/.sandq", 2), libc.unshare(0x10000000), libc.ptrace(16, 1, 0, 0), socket.if_nameindex())
print(os.uname().release)`))
	seen, kernel, _ := strings.Cut(res.ended(t, api.StatusSucceeded, 0).stdout, " [(1, 'lo')]\n")
	host, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	if seen != "0 0 [] True\n['0', '1', '2', '3'] -1 -1 -1" || (kernel == string(host)) == (b.runtime == api.RuntimeGVisor) {
		t.Fatal(res)
	}
	// Only gVisor lets a job kill its init, and that must still be the job's own end.
	if res := step(t, b.shared, shell("kill -KILL 1; sleep 0.2")); !res.Status.Verdict() {
		t.Fatal(res)
	}
	b.run(t, shell("[ -O . -a -O in ] && touch /etc/x").file("in", 0o600, "").as("1234")).ended(t, api.StatusFailed, 1).complained(t, "Permission denied")
	_, err := b.shared.Files().Write(t.Context(), "/etc/x", nil, strings.NewReader(""))
	wantCode(t, err, api.CodePermissionDenied)
	if readFile(t, b.shared.Files(), "in") != "" {
		t.Fatal("the input has changed")
	}
	refused(t, b.fresh(t), command("true").file("/dev/shm/x", 0o644, ""), api.CodeFileNotWritten, "/dev")
}

func testMemoryLimit(t *testing.T, b *backend) {
	small := api.Limits{MemoryMB: 96}
	res := b.run(t, shell(`echo so far; python3 -c "b'x' * (2 << 30)"; exit 0`).limit(small))
	if res.Status != api.StatusOutOfMemory || res.stdout != "so far\n" {
		t.Fatal(res)
	}
	res = step(t, b.shared, python("print(len(b'x' * (48 << 20)))").limit(small))
	res.printed(t, "50331648\n")
	if res.PeakMemory < 48<<20 || res.PeakMemory > 96<<20 {
		t.Fatal(res)
	}
	// No kill frees this, so it can come to the end of the whole sandbox.
	res = b.run(t, shell("for i in 1 2 3 4; do cat /dev/zero >/dev/shm/$i & done; wait").limit(small))
	if res.Status != api.StatusOutOfMemory {
		t.Fatal(res)
	}
}

func testProcessLimit(t *testing.T, b *backend) {
	res := b.run(t, python(`
import os, signal
count = 1
try:
    while count < 100 and os.fork(): count += 1
    if count < 100: signal.pause()
except BlockingIOError:
    print(count)`).limit(api.Limits{PIDs: 10}).as("1234"))
	// gVisor may go on counting the first process as root's.
	res.ended(t, api.StatusSucceeded, 0)
	if res.stdout != "10\n" && (res.stdout != "11\n" || b.runtime != api.RuntimeGVisor) {
		t.Fatal(res)
	}
}

// forkForEver keeps its limit of processes full, with each in a process group of its own.
const forkForEver = `
import os, time
while True:
    try:
        if not os.fork(): os.setsid()
    except OSError:
        print("full"); time.sleep(0.02)`

func testForkLoopInASession(t *testing.T, b *backend) {
	s := b.session(t, api.Limits{PIDs: 16})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r, _ := begin(ctx, t, s, python(forkForEver))
	r.await(t, "full")
	cancel()
	r.result(t).ended(t, api.StatusCanceled, 137)
	within(t, s, shell("(echo room)")).printed(t, "room\n")
}

func testDiskLimit(t *testing.T, b *backend) {
	b.run(t, shell("head -c 64M /dev/zero >/tmp/x").limit(api.Limits{DiskMB: 16})).ended(t, api.StatusFailed, 1).complained(t, "No space left")
}

func testOrdinaryUserHasNoCapabilities(t *testing.T, b *backend) {
	b.run(t, command("grep", "-E", "^Cap(Prm|Eff)", "/proc/self/status").as("1234")).printed(t, "CapPrm:\t0000000000000000\nCapEff:\t0000000000000000\n")
}
