//go:build linux

package runner_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/proctag"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
	"github.com/sandq/sandq/internal/testenv"
)

// unprivilegedVariable has the folder of a test program that runs as nobody, without containerd.
const unprivilegedVariable = "SANDQ_TEST_UNPRIVILEGED"

const (
	nobody = 65534
	// runcShim is given by name, so it gets a direct guest, as any runtime that sandq does not know.
	runcShim = "io.containerd.runc.v2"
)

// backend is a runtime, with a runner that has it and a sandbox that its tests share.
type backend struct {
	runtime string
	cfg     machine.Config
	runner  *machine.Machine
	image   *runner.Image
	shared  runner.Sandbox
}

// suite is what every back end must do, and confined what all must that isolate.
var suite, confined = map[string]func(*testing.T, *backend){
	"streams and files":       testStreamsAndFiles,
	"verdicts":                testVerdicts,
	"time limits and cancel":  testStops,
	"cancel before the start": testEarlyCancel,
	"CPU time after ulimit":   testCPUTimeAfterUlimit,
	"permit":                  testPermit,
	"later steps":             testLaterSteps,
	"dead guest":              testDeadGuest,
	"session's jobs":          testSessionJobs,
	"session's files":         testSessionFiles,
	"session's Python":        testSessionPython,
	"session's terminal":      testSessionTerminal,
	"session's port":          testSessionPort,
	"session's pause":         testSessionPause,
	"restart of the worker":   testRestart,
	"session's saved files":   testSavedFiles,
	"session's later saves":   testLaterSaves,
	"nothing of the last job": testNothingOfTheLastJob,
	"stdin is a file":         testStdinIsAFile,
	"stack":                   testStack,
	"renames in later steps":  testFoldersCanBeRenamedInLaterSteps,
}, map[string]func(*testing.T, *backend){
	"isolation":               testIsolation,
	"a user's capabilities":   testOrdinaryUserHasNoCapabilities,
	"memory":                  testMemoryLimit,
	"processes":               testProcessLimit,
	"disk":                    testDiskLimit,
	"session's saved root":    testSavedRoot,
	"session's memory":        testSessionMemory,
	"session's forks":         testForkLoopInASession,
	"stdin is read-only":      testStdinCannotBeChanged,
	"blocking output":         testOutputStaysBlocking,
	"removals in later steps": testLaterStepsSeeWhatTheFirstRemoved,
	"limits can be read":      testLimitsCanBeRead,
	"victims of memory":       testOnlyTheVictimIsOutOfMemory,
}

func (b *backend) test(t *testing.T, tests ...map[string]func(*testing.T, *backend)) {
	t.Cleanup(func() { b.discard(t) })
	for _, some := range tests {
		for name, test := range some {
			if !t.Run(name, func(t *testing.T) { test(t, b) }) {
				b.discard(t)
			}
		}
	}
}

func TestEveryRuntime(t *testing.T) {
	for name, runtime := range map[string]string{"runc": "", "gvisor": api.RuntimeGVisor, "shim": runcShim} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			(&backend{runtime: runtime, cfg: mainConfig, runner: mainRunner, image: defaultImage}).test(t, suite, confined)
		})
	}
}

// TestProcessBackEnd starts itself again as nobody.
func TestProcessBackEnd(t *testing.T) {
	if dir := os.Getenv(unprivilegedVariable); dir != "" {
		b := &backend{runtime: api.RuntimeProcess, cfg: machine.Config{
			Process: true, WorkerID: api.NewID(), Dir: filepath.Join(dir, "runner"), Guest: filepath.Join(dir, runner.GuestName),
		}}
		b.open(t)
		b.test(t, suite, map[string]func(*testing.T, *backend){
			"no root and no secrets": testUnprivileged,
			"unreadable files":       testFileThatCannotBeReadFailsTheSave,
		})
		return
	}
	dir, err := os.MkdirTemp("/var/tmp", "sandq-process-test")
	testenv.Must(t, err)
	defer os.RemoveAll(dir)
	for from, to := range map[string]string{"/proc/self/exe": "test", mainConfig.Guest: runner.GuestName} {
		program, err := os.ReadFile(from)
		testenv.Must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, to), program, 0o755)))
	}
	testenv.Must(t, os.Chown(dir, nobody, nobody))
	cmd := exec.Command(filepath.Join(dir, "test"), "-test.v", "-test.run", "^TestProcessBackEnd$")
	cmd.Dir, cmd.Env = dir, []string{unprivilegedVariable + "=" + dir, "PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	output, err := cmd.CombinedOutput()
	if passed := strings.Count(string(output), "    --- PASS"); err != nil || passed <= len(suite) {
		t.Fatalf("%v, after %d tests passed:\n%s", err, passed, output)
	}
}

// open gives the back end a runner of its own.
func (b *backend) open(t *testing.T) {
	t.Helper()
	r, err := machine.Open(t.Context(), b.cfg)
	testenv.Must(t, err)
	b.runner = r
	t.Cleanup(func() { _ = r.Close(context.Background()) }) // it may be closed already
}

func (b *backend) start(t *testing.T) runner.Sandbox {
	t.Helper()
	s := b.runner.NewSandboxOn(b.runtime, b.image, testDiskMB)
	if err := s.Start(t.Context()); err != nil {
		t.Fatal(errors.Join(err, s.Destroy(context.Background())))
	}
	return s
}

// fresh returns the shared sandbox with a fresh cell.
func (b *backend) fresh(t *testing.T) runner.Sandbox {
	t.Helper()
	if b.shared == nil {
		b.shared = b.start(t)
	}
	testenv.Must(t, b.shared.Reset(t.Context()))
	testenv.Must(t, b.shared.Check(t.Context()))
	return b.shared
}

func (b *backend) discard(t *testing.T) {
	t.Helper()
	if s := b.shared; s != nil {
		b.shared = nil
		testenv.Must(t, s.Destroy(context.Background()))
		if left := b.processes(t, s.ID()); len(left) > 0 || len(glob("/run/*."+s.ID(), b.cfg.Dir+"/*/"+s.ID())) > 0 {
			t.Errorf("sandbox %s has left folders, or the processes %v", s.ID(), left)
		}
	}
}

func (b *backend) run(t *testing.T, j *job) result {
	t.Helper()
	res, err := launch(t.Context(), t, b.fresh(t), j).wait()
	testenv.Must(t, err)
	return res
}

// processes returns the host's ids of a sandbox's processes, with its guest or runtime.
func (b *backend) processes(t *testing.T, id string) (pids []int) {
	t.Helper()
	if b.cfg.Process {
		proc, err := proctag.Open()
		testenv.Must(t, err)
		defer proc.Close()
		all, err := proc.List()
		testenv.Must(t, err)
		for _, p := range all {
			if p.Tag.Sandbox() == proctag.ForSandbox(id) && !p.Ended {
				pids = append(pids, p.PID)
			}
		}
		return pids
	}
	name := machine.Namespace(b.cfg.WorkerID, b.cfg.Dir) + "." + id + "/*/cgroup.procs"
	for _, path := range glob("/sys/fs/cgroup/"+name, "/sys/fs/cgroup/pids/"+name) {
		listed, _ := os.ReadFile(path)
		for member := range strings.FieldsSeq(string(listed)) {
			var pid int
			_, _ = fmt.Sscan(member, &pid)
			pids = append(pids, pid)
		}
	}
	return pids
}

func wantCode(t *testing.T, err error, code api.Code) {
	t.Helper()
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Code != code {
		t.Fatalf("want %s, got %v", code, err)
	}
}

func TestMissingRuntimeIsNeverReplaced(t *testing.T) {
	for _, runtime := range []string{"no-such-runtime", "/no/such/runtime", "io.containerd.no-such.v1", api.RuntimeProcess} {
		s := mainRunner.NewSandboxOn(runtime, defaultImage, testDiskMB)
		wantCode(t, s.Start(t.Context()), api.CodeRuntimeUnavailable)
		testenv.Must(t, s.Destroy(t.Context()))
	}
}

func TestRuntimeThatIsAProgramGetsTheDirectGuest(t *testing.T) {
	runc, err := exec.LookPath("runc")
	testenv.Must(t, err)
	wrapper := filepath.Join(t.TempDir(), "wrapper")
	testenv.Must(t, os.WriteFile(wrapper, fmt.Appendf(nil, "#!/bin/sh\ntouch \"$0.used\"\nexec %s \"$@\"\n", runc), 0o755))
	b := &backend{runtime: wrapper, cfg: mainConfig, runner: mainRunner, image: defaultImage}
	defer b.discard(t)
	b.run(t, command("echo", "hi")).printed(t, "hi\n")
	_, err = os.Stat(wrapper + ".used")
	testenv.Must(t, err)
}
