//go:build linux

package runner_test

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/testenv"
)

// session returns one that lasts as long as the test.
func (b *backend) session(t *testing.T, limits ...api.Limits) runner.Session {
	t.Helper()
	base := command()
	for _, l := range limits {
		base.limit(l)
	}
	s, err := b.start(t).Keep(t.Context(), api.NewID(), &base.Job)
	t.Cleanup(func() { testenv.Must(t, s.Destroy(context.Background())) })
	testenv.Must(t, err)
	return s
}

// begin starts a job in a session, and returns once it has a process.
func begin(ctx context.Context, t *testing.T, s runner.Session, j *job) (*running, runner.Process) {
	t.Helper()
	turn, err := s.Stage(ctx, &j.Job)
	testenv.Must(t, err)
	r, started := &running{}, make(chan runner.Process, 1)
	var outcome runner.Outcome
	var done sync.WaitGroup
	done.Go(func() {
		defer close(started)
		defer turn.Close()
		outcome, err = turn.Run(ctx, runner.Streams{Stdin: j.stdin, Feed: j.live, Stdout: &r.stdout, Stderr: &r.stderr, Started: func(p runner.Process) { started <- p }})
	})
	t.Cleanup(done.Wait)
	r.wait = func() (result, error) {
		done.Wait()
		return result{outcome, r.stdout.String(), r.stderr.String()}, err
	}
	return r, <-started
}

func (r *running) result(t *testing.T) result {
	t.Helper()
	res, err := r.wait()
	testenv.Must(t, err)
	return res
}

func within(t *testing.T, s runner.Session, j *job) result {
	t.Helper()
	r, _ := begin(t.Context(), t, s, j)
	return r.result(t)
}

func evaluate(code string) *job {
	j := command()
	j.Python = &runner.Python{Interpreter: []string{"python3"}, Code: []byte(code)}
	return j
}

func wantTicking(t *testing.T, files runner.Files, name string) {
	t.Helper()
	before := readFile(t, files, name)
	testenv.Eventually(t, "the process goes on", func() bool { return readFile(t, files, name) != before })
}

func testSessionJobs(t *testing.T, b *backend) {
	s := b.session(t)
	within(t, s, shell("mkdir first; cd first; "+ticking)).printed(t, "")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r, _ := begin(ctx, t, s, shell(ticking+"echo up; sleep 777"))
	r.await(t, "up\n")
	cancel()
	r.result(t).ended(t, api.StatusCanceled, 137)
	within(t, s, shell("while kill -0 $(cat ticker) 2>/dev/null; do sleep 0.01; done")).printed(t, "")
	wantTicking(t, s.Files(), "first/ticks")

	within(t, s, shell("while :; do :; done").limit(api.Limits{CPUTimeS: 0.2})).ended(t, api.StatusTimedOut, 137)
	r, process := begin(t.Context(), t, s, shell("echo up; exec sleep 777"))
	r.await(t, "up\n")
	testenv.Must(t, process.Signal(t.Context(), syscall.SIGTERM))
	r.result(t).ended(t, api.StatusFailed, 143)
	if s.MemoryBytes() <= 0 {
		t.Fatal("the session uses no memory")
	}
}

func testSessionFiles(t *testing.T, b *backend) {
	s, ctx := b.session(t), t.Context()
	files := s.Files()
	must := func(_ any, err error) {
		t.Helper()
		testenv.Must(t, err)
	}
	must(files.Write(ctx, "a/one", nil, strings.NewReader("old")))
	must(files.Write(ctx, "a/one", nil, strings.NewReader("needle\n")))
	must(files.Append(ctx, "a/one", strings.NewReader("more\n")))
	must(files.Mkdir(ctx, "b", nil))
	must(files.Move(ctx, "a/one", "b/two", false))
	must(files.Remove(ctx, "a", true))
	var tarball bytes.Buffer
	testenv.Must(t, files.Pack(ctx, "b", runner.Packing{}, &tarball))
	must(files.Unpack(ctx, "c", &tarball))
	within(t, s, shell("ls; pwd; cat $(find c -type f)")).printed(t, "b\nc\n"+s.Workdir()+"\nneedle\nmore\n")
	list, err := files.List(ctx, api.FileSearch{Path: s.Workdir() + "/b"}, 1)
	if err != nil || len(list.Files) != 1 || list.Files[0].Size != 12 {
		t.Fatalf("listed %+v, and %v", list, err)
	}
	if found, err := files.Grep(ctx, api.Grep{Pattern: "needle"}); err != nil || len(found.Matches) != 2 {
		t.Fatalf("found %+v, and %v", found, err)
	}
}

func testSessionPython(t *testing.T, b *backend) {
	s := b.session(t)
	within(t, s, evaluate("import subprocess\nx = 20\nkept = subprocess.Popen(['sleep', '777'])\nprint(input())").feed("fed\n")).printed(t, "fed\n")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r, _ := begin(ctx, t, s, evaluate("doomed = subprocess.Popen(['sleep', '777'])\nprint('up')\nwhile True: pass"))
	r.await(t, "up\n")
	cancel()
	if r.result(t).Status != api.StatusCanceled {
		t.Fatal(r.result(t))
	}
	res := within(t, s, evaluate("x + 1, kept.poll(), doomed.wait()"))
	if value := res.Evaluation.Value; value == nil || *value != "(21, None, -9)" || res.Evaluation.StateReset {
		t.Fatal(res)
	}
}

func testSessionTerminal(t *testing.T, b *backend) {
	j := shell("stty size; read -r line; stty size; echo got $line; exec sleep 777")
	keys, typist := io.Pipe()
	j.Terminal, j.live = &api.Terminal{Rows: 24, Cols: 80}, keys
	r, process := begin(t.Context(), t, b.session(t), j)
	r.await(t, "24 80\r\n")
	testenv.Must(t, process.Resize(t.Context(), api.Terminal{Rows: 30, Cols: 100}))
	_, _ = io.WriteString(typist, "hello\n")
	r.await(t, "30 100\r\ngot hello\r\n")
	_, _ = io.WriteString(typist, "\x03")
	if b.runtime == api.RuntimeGVisor { // Debian's has no keys that signal
		testenv.Must(t, process.Signal(t.Context(), syscall.SIGINT))
	}
	r.result(t).ended(t, api.StatusFailed, 130)
}

func testSessionPort(t *testing.T, b *backend) {
	s := b.session(t)
	r, _ := begin(t.Context(), t, s, python(`
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], "up")
peer, _ = server.accept()
peer.sendall(peer.makefile("rb").read().upper())`))
	r.await(t, " up\n")
	number, _ := strconv.Atoi(strings.Fields(r.stdout.String())[0])
	port, err := s.Dial(t.Context(), number)
	testenv.Must(t, err)
	defer port.Close()
	_, _ = io.WriteString(port, "ping")
	testenv.Must(t, port.CloseWrite())
	if answer, err := io.ReadAll(port); err != nil || string(answer) != "PING" {
		t.Fatalf("got %q, and %v", answer, err)
	}
	r.result(t).ended(t, api.StatusSucceeded, 0)
}

func testSessionPause(t *testing.T, b *backend) {
	s, control := b.session(t), b.session(t)
	within(t, s, shell(ticking)).printed(t, "")
	testenv.Must(t, s.Freeze(t.Context()))
	before := readFile(t, s.Files(), "ticks")
	within(t, control, shell(ticking+"until [ $(wc -l <ticks) -gt 10 ]; do sleep 0.01; done")).printed(t, "")
	if readFile(t, s.Files(), "ticks") != before {
		t.Fatal("a frozen session went on, like one that was not frozen")
	}
	testenv.Must(t, s.Thaw(t.Context()))
	wantTicking(t, s.Files(), "ticks")
}

func testSessionMemory(t *testing.T, b *backend) {
	s := b.session(t, api.Limits{MemoryMB: 96})
	within(t, s, python("b'x' * (2 << 30)").file("kept", 0o644, "yes")).ended(t, api.StatusOutOfMemory, 137)
	within(t, s, command("cat", "kept")).printed(t, "yes")
}

// testRestart opens a second runner in the folder of one that is never told, as after a crash.
func testRestart(t *testing.T, b *backend) {
	own := &backend{runtime: b.runtime, cfg: b.cfg}
	own.cfg.WorkerID = api.NewID()
	own.cfg.Dir += "-" + own.cfg.WorkerID
	reader := "cat"
	own.open(t)
	if !own.cfg.Process {
		reader, own.image = "probe", loadImage(t, own.runner, archiveSource(testenv.DockerTarball(t, probeImage(t))))
	}
	stray := own.start(t)
	defer func() { _ = stray.Destroy(context.Background()) }()
	before := own.session(t)
	within(t, before, command(reader, "kept").file("kept", 0o644, "yes")).ended(t, api.StatusSucceeded, 0)
	takeOver := own.detachJob(t, before, reader)
	before.Detach()

	own.open(t)
	sessions := own.runner.Sessions()
	if left := own.processes(t, stray.ID()); len(sessions) != 1 || len(left) > 0 {
		t.Fatalf("took over %d sessions, and left the processes %v", len(sessions), left)
	}
	defer sessions[0].Detach()
	if res := within(t, sessions[0], command(reader, "kept")); strings.TrimSpace(res.stdout) != "yes" {
		t.Fatal(res)
	}
	takeOver(sessions[0])
}
