//go:build linux

package runner_test

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/testenv"
)

// warmSandbox is a sandbox of a template with a warm interpreter.
type warmSandbox struct {
	runner.Sandbox
	model    *job
	preload  []string
	failures []string
}

func startWarm(t *testing.T, model *job, preload ...string) *warmSandbox {
	t.Helper()
	return &warmSandbox{Sandbox: startSandbox(t, mainRunner, defaultImage), model: model, preload: preload}
}

func program(code string) *job {
	j := command()
	j.Program = new(inputFile("main.py", 0o644, code))
	j.Command = func(name string) []string { return []string{"python3", name} }
	return j
}

func (j *job) with(name, value string) *job {
	j.Env = map[string]string{name: value}
	return j
}

func usualModules() []string {
	usual, _ := new(template.Default()).SplitPreload()
	return usual
}

func (s *warmSandbox) offer(j *job) *job {
	j.Warm = &runner.Warm{
		Model: &s.model.Job, Hidden: usualModules(), Preload: s.preload,
		Failed: func(reason string) { s.failures = append(s.failures, reason) },
	}
	return j
}

// run checks which way the job started.
func (s *warmSandbox) run(t *testing.T, j *job, wantFork bool) result {
	t.Helper()
	got := runIn(t, s.Sandbox, s.offer(j))
	if got.Warm != wantFork {
		t.Fatalf("want a fork: %v, got %v\nfailures: %q", wantFork, got, s.failures)
	}
	return got
}

// readPrograms returns the entries of a file in testdata. The first line of each is its name.
func readPrograms(t *testing.T, file string) []string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + file)
	testenv.Must(t, err)
	return strings.Split(string(text), "\n-- ")[1:]
}

// compare runs each program in each variation, as a new process and as a fork.
func (s *warmSandbox) compare(t *testing.T, programs []string, variations ...func(*job) *job) {
	for _, entry := range programs {
		name, code, _ := strings.Cut(entry, "\n")
		t.Run(name, func(t *testing.T) {
			for i, vary := range variations {
				want, got := runIn(t, s.Sandbox, vary(program(code))), s.run(t, vary(program(code)), true)
				if want.Warm || want.Status == api.StatusTimedOut || got.Status != want.Status || got.ExitCode != want.ExitCode ||
					got.stdout != want.stdout || got.stderr != want.stderr {
					t.Fatalf("variation %d as a new process: %v\n%s\nas a fork: %v\n%s",
						i, want.Outcome, want.stdout+want.stderr, got.Outcome, got.stdout+got.stderr)
				}
			}
		})
	}
}

func unchanged(j *job) *job { return j }

func asCase(j *job) *job {
	j.Buffered = true
	return j.feed("é\r\n" + strings.Repeat("more ", 5000))
}

func TestForkIsIndistinguishableFromANewProcess(t *testing.T) {
	programs, streams := readPrograms(t, "programs.txt"), readPrograms(t, "streams.txt")
	s := startWarm(t, program(""))
	t.Run("programs", func(t *testing.T) { s.compare(t, programs, unchanged, asCase) })
	t.Run("streams", func(t *testing.T) { s.compare(t, streams, unchanged, asCase) })
	t.Run("imports", func(t *testing.T) { s.compare(t, readPrograms(t, "imports.txt"), unchanged) })
	t.Run("as a user, with a path and a buffering of its own", func(t *testing.T) {
		vary := func(j *job) *job {
			j.Env = map[string]string{"PYTHONUNBUFFERED": "", "PYTHONPATH": "/opt:/srv"}
			return j.as("1000:7").feed("x")
		}
		startWarm(t, vary(program("")), "random").compare(t, slices.Concat(programs[:5], streams[:3]), vary)
	})
	t.Run("with a template that turns buffering off", func(t *testing.T) {
		vary := func(j *job) *job { return asCase(j).with("PYTHONUNBUFFERED", "1") }
		startWarm(t, vary(program(""))).compare(t, streams[:2], vary)
	})
}

func TestPreloadedModuleIsAsIfTheProgramHadImportedIt(t *testing.T) {
	s := startWarm(t, program(""), "logging")
	const code = `import sys
print(sorted(sys.modules))
logging = sys.modules["logging"]
logging.warning("said")
import json`
	for _, vary := range []func(*job) *job{unchanged, asCase} {
		want, got := runIn(t, s.Sandbox, vary(program("import logging\n"+code))), s.run(t, vary(program(code)), true)
		got.printed(t, want.stdout)
		got.complained(t, "WARNING:root:said\n")
	}
}

// A real import reads at least the module's compiled file.
func TestImportOfAHiddenModuleOpensNoFile(t *testing.T) {
	s := startWarm(t, program(""))
	code := `import sys
sys.path.append("/opt")
open("helper.py", "w").close()
sys.addaudithook(lambda event, args: event == "open" and print(args[0]))
import ` + strings.Join(usualModules(), ", ")
	s.run(t, program(code), true).printed(t, "")
	if cold := runIn(t, s.Sandbox, program(code)); !strings.Contains(cold.stdout, "typing") {
		t.Fatalf("a new process opens nothing either: %v", cold)
	}
}

func TestJobThatSetsAVariableForAPreloadedModuleIsNoFork(t *testing.T) {
	s := startWarm(t, program(""), "xml.dom", "zoneinfo")
	const rest = "\nimport sys, zoneinfo as z; print(z.TZPATH)"
	for _, setting := range []string{
		`import os; os.environ["PYTHONTZPATH"] = "/mine"`,
		`from os import environ; environ.setdefault("PYTHONTZPATH", "/mine")`,
		`import os; os.environ.update(PYTHONTZPATH="/mine")`,
	} {
		s.run(t, program(setting+rest), false).printed(t, "('/mine',)\n")
		s.run(t, program("import settings").file("settings.py", 0o644, setting+rest), false).printed(t, "('/mine',)\n")
	}
	s.run(t, program("import os; os.putenv('A', 'b')\nfrom xml.sax import parse"), false).printed(t, "")
	s.run(t, program("import os, zoneinfo; os.environ['A'] = 'b'\nimport xmlrpc"), true).printed(t, "")
	s.run(t, program("import os; assert os.environ['HOME'] == '/root'\nimport zoneinfo"), true).printed(t, "")
}

func TestForksShareNoStateAndNoRandomNumbers(t *testing.T) {
	t.Run("hidden", func(t *testing.T) { forksShareNothing(t, startWarm(t, program(""))) })
	t.Run("preloaded", func(t *testing.T) { forksShareNothing(t, startWarm(t, program(""), "random", "tempfile", "uuid")) })
}

func forksShareNothing(t *testing.T, s *warmSandbox) {
	const code = `import os, random, tempfile, uuid
assert not hasattr(random, "left") and not os.path.exists("/tmp/left")
random.left = open("/tmp/left", "w").close()
print(random.random(), tempfile.mktemp(), uuid.uuid4())
for change in lambda: os.chmod("/proc/self/exe", 0), lambda: open("/proc/self/exe", "ab"):
    try: change(); raise SystemExit("changed the interpreter")
    except OSError: pass`
	first, second := s.run(t, program(code), true).ended(t, api.StatusSucceeded, 0), s.run(t, program(code), true).ended(t, api.StatusSucceeded, 0)
	for word := range strings.FieldsSeq(first.stdout) {
		if strings.Contains(second.stdout, word) {
			t.Errorf("both forks drew %s", word)
		}
	}
}

func TestForksSeedTheGeneratorsOfAPreloadedModule(t *testing.T) {
	archive, err := testenv.DefaultImage()
	testenv.Must(t, err)
	base, err := tarball.ImageFromPath(archive, nil)
	testenv.Must(t, err)
	img, err := mainRunner.LoadImage(t.Context(), archiveSource(testenv.DockerTarball(t, testenv.AddLayer(t, base, testenv.ImageFile{
		Path: "/usr/lib/python3/dist-packages/dice.py", Content: "import random\nfair, loaded = random.Random(), random.Random(7)",
	}))))
	testenv.Must(t, err)
	s := &warmSandbox{Sandbox: startSandbox(t, mainRunner, img), model: program(""), preload: []string{"dice"}}
	const fair, loaded = "import dice; print(dice.fair.random())", "import dice; print(dice.loaded.random())"
	first := s.run(t, program(fair), true).ended(t, api.StatusSucceeded, 0)
	if second := s.run(t, program(fair), true); second.stdout == first.stdout {
		t.Errorf("both forks drew %s", first.stdout)
	}
	s.run(t, program(loaded), true).printed(t, runIn(t, s.Sandbox, program(loaded)).stdout)
}

func TestJobThatWouldStartDifferentlyIsNoFork(t *testing.T) {
	s := startWarm(t, program(""), "random", "pickle")
	s.run(t, program("import helper").file("helper.py", 0o644, "print(1)").file("data/time.txt", 0o644, ""), true).printed(t, "1\n")
	s.run(t, command("python3", "main.py").file("main.py", 0o644, "print(2)"), true).printed(t, "2\n")
	s.run(t, program("import random").file("random.py", 0o644, "print('mine')"), false).printed(t, "mine\n")
	s.run(t, program("assert 0").with("PYTHONOPTIMIZE", "1"), false).printed(t, "")
	for name, j := range map[string]*job{
		"another user":        program("").as("1000"),
		"another folder":      program("").in("/tmp"),
		"other thread counts": program("").limit(api.Limits{CPUs: 1}),
		"another stack":       program("").limit(api.Limits{StackMB: 8}),
		"another command":     python(""),
		"another name":        program("").file("main.py", 0o644, ""),
		"a file elsewhere":    program("").file("/etc/python3.11/sitecustomize.py", 0o644, ""),
		"a hidden file":       program("").file(".local/x.pth", 0o644, ""),
		"a package":           program("").file("lib/random/__init__.py", 0o644, ""),
	} {
		t.Run(name, func(t *testing.T) { s.run(t, j, false).printed(t, "") })
	}
	onPath := func(j *job) *job { return j.with("PYTHONPATH", "/work/lib") }
	s = startWarm(t, onPath(program("")), "random")
	s.run(t, onPath(program("")), true)
	s.run(t, onPath(program("")).file("lib/any.pth", 0o644, ""), false)
}

func TestForkHasTheLimitsOfAnyJob(t *testing.T) {
	s := startWarm(t, program(""), "random")
	s.run(t, program("b'x' * (1 << 30)").limit(api.Limits{MemoryMB: 32}), true).ended(t, api.StatusOutOfMemory, 137)
	s.run(t, program("import time; time.sleep(999)").limit(api.Limits{TimeoutS: 0.1}), true).ended(t, api.StatusTimedOut, 137)
	s.run(t, program("while True: pass").limit(api.Limits{CPUTimeS: 0.1}), true).ended(t, api.StatusTimedOut, 137)
	s.run(t, program("import os; os.fork()").limit(api.Limits{PIDs: 1}), true).complained(t, "BlockingIOError")
	s.run(t, program("open('f', 'wb').write(bytes(9 << 20))").limit(api.Limits{DiskMB: 8}), true).complained(t, "No space left")
}

func TestForkWaitsForItsPermit(t *testing.T) {
	s := startWarm(t, program(""), "random")
	testenv.Must(t, s.Stage(t.Context(), &s.offer(program("open('ran', 'w')")).Job))
	if _, err := s.Run(t.Context(), runner.Streams{Stdout: t.Output(), Permit: func() error {
		testenv.Eventually(t, "the fork exists", func() bool { return len(members(t, mainConfig, s.Sandbox, "job")) == 1 })
		return context.Canceled
	}}); err == nil {
		t.Fatal("a refused job has an outcome")
	}
	look := command("ls")
	testenv.Must(t, s.Restage(t.Context(), &look.Job))
	var listing strings.Builder
	_, err := s.Run(t.Context(), runner.Streams{Stdout: &listing})
	testenv.Must(t, err)
	if listing.String() != "main.py\n" {
		t.Fatalf("the working folder has %q", listing.String())
	}
	testenv.Must(t, s.Reset(t.Context()))
	s.run(t, program("print(1)"), true).printed(t, "1\n")
}

func TestJobsStartAsUsualWithoutAnInterpreter(t *testing.T) {
	s := startWarm(t, program(""), "no_such_module")
	for range 2 {
		s.run(t, program("print(1)"), false).printed(t, "1\n")
	}
	if len(s.failures) != 1 || !strings.Contains(s.failures[0], "No module named 'no_such_module'") {
		t.Fatalf("the operator hears %q", s.failures)
	}
}

// Only a Python that is taken apart calls what Py_AtExit was given.
func TestForkWithNothingToFinalizeEndsAtOnce(t *testing.T) {
	s := startWarm(t, program(""))
	const code = "import ctypes, typing\nctypes.pythonapi.Py_AtExit(ctypes.pythonapi.abort)\nx: typing.List[int]\n"
	s.run(t, program(code), true).ended(t, api.StatusSucceeded, 0)
	s.run(t, program(code+"assert 0"), true).ended(t, api.StatusFailed, 1)
	s.run(t, program(code+"f = open('f', 'w')"), true).ended(t, api.StatusFailed, 134)
}
