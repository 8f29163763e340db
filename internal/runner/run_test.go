//go:build linux

package runner_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/testenv"
)

// runAndCheckGone looks for the job's processes before a Reset could remove them.
func runAndCheckGone(t *testing.T, j *job) result {
	t.Helper()
	s := sharedSandbox(t)
	res, err := launch(t.Context(), t, s, j).wait()
	testenv.Must(t, err)
	if left := members(t, mainConfig, s, "job"); len(left) > 0 {
		t.Fatalf("processes %v outlived the job", left)
	}
	testenv.Must(t, s.Reset(t.Context()))
	return res
}

func TestBackgroundChildGoesWithTheCell(t *testing.T) {
	runAndCheckGone(t, shell("sleep 300 & echo up")).printed(t, "up\n")
}

func TestStdinEndsWhetherOrNotItIsGiven(t *testing.T) {
	run(t, command("wc", "-c").feed("abc")).printed(t, "3\n")
	run(t, command("wc", "-c").feed("")).printed(t, "0\n")
	run(t, command("wc", "-c")).printed(t, "0\n")
}

func TestLargeBinaryStdinArrivesWholeAndMayBeIgnored(t *testing.T) {
	data := make([]byte, 8<<20)
	_, _ = rand.Read(data)
	run(t, command("sha256sum").feed(string(data))).printed(t, fmt.Sprintf("%x  -\n", sha256.Sum256(data)))
	run(t, command("cat").feed(string(data))).printed(t, string(data))
	run(t, command("true").feed(string(data))).printed(t, "")
}

func TestUnreadableStdinIsOurFailure(t *testing.T) {
	broken := errors.New("the blob is gone")
	j := command("cat")
	j.stdin = io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken))
	if res, err := launch(t.Context(), t, startSandbox(t, mainRunner, defaultImage), j).wait(); !errors.Is(err, broken) {
		t.Fatalf("want the reader's error, got %v and %v", err, res)
	}
}

func TestOutputIsByteExact(t *testing.T) {
	run(t, shell(`printf 'x\n\ny\r\nz'`)).printed(t, "x\n\ny\r\nz")
	run(t, shell(`printf 'a\377\000b'`)).printed(t, "a\377\000b")
	run(t, shell(`head -c 300000 /dev/zero | tr '\0' x`)).printed(t, strings.Repeat("x", 300000))
}

func TestStreamsStayApartAndOpenByNameForAnyUser(t *testing.T) {
	res := run(t, shell("cat /dev/stdin >/dev/stdout; echo two >/dev/stderr").feed("one").as("1234"))
	res.printed(t, "one")
	if res.stderr != "two\n" {
		t.Fatal(res)
	}
}

func runTo(t *testing.T, j *job, stdout io.Writer) {
	t.Helper()
	s := sharedSandbox(t)
	testenv.Must(t, s.Stage(t.Context(), &j.Job))
	outcome, err := s.Run(t.Context(), runner.Streams{Stdout: stdout})
	testenv.Must(t, err)
	result{Outcome: outcome}.ended(t, api.StatusSucceeded, 0)
	testenv.Must(t, s.Reset(t.Context()))
}

func TestMergedStreamsKeepTheirOrder(t *testing.T) {
	var log bytes.Buffer
	runTo(t, shell("for i in {1..200}; do echo out; echo err >&2; done"), &log)
	if log.String() != strings.Repeat("out\nerr\n", 200) {
		t.Fatalf("got %q", log.String())
	}
}

type slowWriter struct{ written int }

func (w *slowWriter) Write(p []byte) (int, error) {
	time.Sleep(5 * time.Millisecond)
	w.written += len(p)
	return len(p), nil
}

func TestSlowReaderGetsAllOutputBeforeTheResult(t *testing.T) {
	var w slowWriter
	runTo(t, command("seq", "200000"), &w)
	if w.written != 1_288_895 {
		t.Fatalf("got %d bytes", w.written)
	}
}

func TestShortOutputIsNeverLostUnderLoad(t *testing.T) {
	var sandboxes sync.WaitGroup
	for i := range 4 {
		sandboxes.Go(func() {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				s := startSandbox(t, mainRunner, defaultImage)
				for range 250 {
					runIn(t, s, command("printf", "done")).printed(t, "done")
				}
			})
		})
	}
	sandboxes.Wait()
}

func TestCommandThatCannotRunFailsAsInAShell(t *testing.T) {
	for name, c := range map[string]struct {
		job    *job
		code   int
		reason string
	}{
		"missing tool":        {command("no-such-tool"), 127, `"no-such-tool": command not found`},
		"missing path":        {command("/no/such"), 127, "no such file"},
		"missing interpreter": {command("./x").file("x", 0o755, "#!/no/such\n"), 127, "no such file"},
		"no run bit":          {command("./x").file("x", 0o644, "#!/bin/sh\n"), 126, "permission denied"},
		"no run bit in PATH":  {command("x").file("/usr/local/bin/x", 0o644, "#!/bin/sh\n"), 126, "permission denied"},
		"folder":              {command("/etc"), 126, "permission denied"},
		"not a program":       {command("./x").file("x", 0o755, "\x00\x01"), 126, "exec format error"},
		"overlong name":       {command("/" + strings.Repeat("x", 100_000)), 126, "too long"},
	} {
		t.Run(name, func(t *testing.T) { run(t, c.job).ended(t, api.StatusFailed, c.code).complained(t, c.reason) })
	}
}

func TestFallbackReplacesOnlyAMissingCommand(t *testing.T) {
	missing, present := command("no-such-tool", "hi"), command("printf", "hi")
	missing.Fallback, present.Fallback = "echo", "echo"
	run(t, missing).printed(t, "hi\n")
	run(t, present).printed(t, "hi")
}

func TestLongestArgvAndEnvFitOneExec(t *testing.T) {
	long := strings.Repeat("x", api.MaxArgBytes-100)
	j := command("bash", "-c", "echo $((${#0}+${#1}+${#2}+${#3}+${#A}+${#B}+${#C}+${#D}))", long, long, long, long)
	j.Env = map[string]string{"A": long, "B": long, "C": long, "D": long}
	run(t, j).printed(t, fmt.Sprintln(8*len(long)))
}

func TestThreadCountsFollowTheCPULimitUnlessOverridden(t *testing.T) {
	const script = "echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS $MKL_NUM_THREADS $GOMAXPROCS"
	run(t, shell(script).limit(api.Limits{CPUs: 1})).printed(t, "1 1 1 1\n")
	j := shell(script).limit(api.Limits{CPUs: 2.5})
	j.Env = map[string]string{"OMP_NUM_THREADS": "7"}
	run(t, j).printed(t, "7 3 3 3\n")
}

func TestOrdinaryProgramsFindWhatDockerGivesThem(t *testing.T) {
	run(t, python(`
import multiprocessing, os, pty, signal, socket, tempfile
with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1, -2]))
main, terminal = pty.openpty()
print(os.isatty(terminal))
server = socket.create_server(("localhost", 80))
print(socket.create_connection((socket.gethostname(), 80)).getpeername())
print(tempfile.gettempdir(), oct(os.umask(0)), signal.pthread_sigmask(signal.SIG_BLOCK, []))
`).as("1000")).printed(t, "[1, 2]\nTrue\n('127.0.0.1', 80)\n/tmp 0o22 set()\n")
	run(t, shell("yes | head -1; echo ${PIPESTATUS[0]}; grep SigIgn /proc/self/status")).printed(t, "y\n141\nSigIgn:\t0000000000000000\n")
}

func TestOrphansAreReaped(t *testing.T) {
	run(t, shell("pid=$(true & echo $!); while [ -e /proc/$pid ]; do sleep 0.01; done")).printed(t, "")
}

func TestImageFoldersMoveByCopyButNotByRename(t *testing.T) {
	run(t, python(`import os; os.rename("/etc/skel", "/etc/other")`)).ended(t, api.StatusFailed, 1).complained(t, "cross-device")
	run(t, shell("mv /etc/skel /etc/other && test -f /etc/other/.profile -a ! -e /etc/skel")).printed(t, "")
}

func TestEndingTheContextCancelsTheJob(t *testing.T) {
	s := sharedSandbox(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r := launch(ctx, t, s, shell("setsid sleep 777 & trap '' TERM; echo up; wait"))
	r.await(t, "up\n")
	cancel()
	res, err := r.wait()
	testenv.Must(t, err)
	res.ended(t, api.StatusCanceled, 137)
	if left := members(t, mainConfig, s, "job"); len(left) > 0 {
		t.Fatalf("processes %v outlived the job", left)
	}
	testenv.Must(t, s.Reset(t.Context()))

	testenv.Must(t, s.Stage(t.Context(), &command("sleep", "777").Job))
	outcome, err := s.Run(ctx, runner.Streams{Stdout: io.Discard})
	testenv.Must(t, err)
	result{Outcome: outcome}.ended(t, api.StatusCanceled, 137)
	testenv.Must(t, s.Reset(t.Context()))
}

func TestStagedJobRunsOnlyOnce(t *testing.T) {
	s := sharedSandbox(t)
	_, err := launch(t.Context(), t, s, command("true")).wait()
	testenv.Must(t, err)
	if _, err := s.Run(t.Context(), runner.Streams{Stdout: io.Discard}); err == nil {
		t.Fatal("the job ran again")
	}
	if s.Check(t.Context()) == nil {
		t.Fatal("a used cell passed the check")
	}
	testenv.Must(t, s.Reset(t.Context()))
	testenv.Must(t, s.Check(t.Context()))
}

func TestNothingOfAJobRunsBeforeItsPermit(t *testing.T) {
	refused := errors.New("another worker has it")
	s := sharedSandbox(t)
	for j, hasProcess := range map[*job]bool{shell("echo ran; touch ran"): true, command("no-such-tool"): false} {
		testenv.Must(t, s.Stage(t.Context(), &j.Job))
		var output bytes.Buffer
		_, err := s.Run(t.Context(), runner.Streams{Stdout: &output, Permit: func() error {
			if hasProcess {
				awaitGate(t, s)
			}
			return refused
		}})
		_, missing := s.Files().ReadFile(t.Context(), "ran", 1, io.Discard)
		if !errors.Is(err, refused) || output.Len() > 0 || missing == nil || len(members(t, mainConfig, s, "job")) > 0 {
			t.Fatalf("got %v, the output %q, and %v for its file", err, output.String(), missing)
		}
		testenv.Must(t, s.Reset(t.Context()))
	}

	testenv.Must(t, s.Stage(t.Context(), &command("true").limit(api.Limits{TimeoutS: 1}).Job))
	outcome, err := s.Run(t.Context(), runner.Streams{Stdout: io.Discard, Permit: func() error {
		time.Sleep(1300 * time.Millisecond)
		return nil
	}})
	if err != nil || outcome.Status != api.StatusSucceeded {
		t.Fatalf("the wait for the permit was held against the job: %+v, %v", outcome, err)
	}
	testenv.Must(t, s.Reset(t.Context()))
}

func TestCellThatWasStagedInAdvanceSuitsAnyJob(t *testing.T) {
	const look = "stat -c %u . ; id -u"
	for _, user := range []string{"1000", "1000", "0", "0", "7"} {
		run(t, shell(look).as(user)).printed(t, user+"\n"+user+"\n")
	}
	elsewhere := shell("pwd; ls -d /work 2>/dev/null; true")
	elsewhere.Workdir = "/tmp"
	run(t, elsewhere).printed(t, "/tmp\n")
}
