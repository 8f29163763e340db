//go:build linux

package runner_test

import (
	"bytes"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/testenv"
)

// These tests hold the promise that a sandbox gives a program what a judge or an ordinary machine does.

// everywhere checks a job on its own, as a later step, and in a session.
func (b *backend) everywhere(t *testing.T, newJob func() *job, want string) {
	t.Helper()
	b.run(t, newJob()).printed(t, want)
	step(t, b.shared, newJob()).printed(t, want)
	within(t, b.session(t, newJob().Limits), newJob()).printed(t, want)
}

func testStdinIsAFile(t *testing.T, b *backend) {
	b.everywhere(t, func() *job {
		return python(`
import mmap, os, sys
print(os.read(0, os.fstat(0).st_size), mmap.mmap(0, 0, access=mmap.ACCESS_READ)[:])
sys.stdin.seek(1)
print(sys.stdin.read())`).feed("abc")
	}, "b'abc' b'abc'\nbc\n")
}

func testStdinCannotBeChanged(t *testing.T, b *backend) {
	const script = "{ echo x >&0; echo x >/dev/stdin; chmod 666 /dev/stdin && echo x >/dev/stdin; } 2>/dev/null; cat"
	b.run(t, shell(script).feed("abc")).printed(t, "abc")
}

func TestStdinThatIsKeptOnDiskIsAFileToo(t *testing.T) {
	const size = 40 << 20
	s := sharedSandbox(t)
	testenv.Must(t, s.Stage(t.Context(), &shell("stat -L -c '%F %s' /dev/stdin; cat /dev/stdin | wc -c").as("1234").Job))
	var stdout bytes.Buffer
	outcome, err := s.Run(t.Context(), runner.Streams{Stdin: bytes.NewReader(make([]byte, size)), StdinBytes: size, Stdout: &stdout})
	testenv.Must(t, err)
	testenv.Must(t, s.Reset(t.Context()))
	result{Outcome: outcome, stdout: stdout.String()}.printed(t, "regular file 41943040\n41943040\n")
}

func testStack(t *testing.T, b *backend) {
	const recurse = `
import functools, sys
sys.setrecursionlimit(10**6)
@functools.cache
def depth(n): return n and depth(n - 1) + 1
print(depth(100000))`
	b.everywhere(t, func() *job { return python(recurse) }, "100000\n")
	b.run(t, shell("ulimit -s").limit(api.Limits{StackMB: 8})).printed(t, "8192\n")
}

// testOutputStaysBlocking writes as Node.js does, which exits without what a non-blocking pipe has refused.
func testOutputStaysBlocking(t *testing.T, b *backend) {
	const size = 5 << 20
	b.everywhere(t, func() *job {
		return python("import os\nos.set_blocking(1, False)\nos.write(1, b'x' * " + strconv.Itoa(size) + ")")
	}, strings.Repeat("x", size))
	within(t, b.session(t), evaluate("print('x' * "+strconv.Itoa(size)+", end='')")).printed(t, strings.Repeat("x", size))
	b.run(t, python("import os\nr, w = os.pipe()\nos.set_blocking(w, False)\nprint(os.get_blocking(w))")).printed(t, "False\n")
}

func testFoldersCanBeRenamedInLaterSteps(t *testing.T, b *backend) {
	b.run(t, shell("mkdir -p built/inner; echo b >built/inner/b").file("data/a", 0o644, "a\n")).printed(t, "")
	for range 2 {
		step(t, b.shared, python(`
import os
os.rename("data", "old")
os.rename("built/inner", "old/inner")
print(sorted(os.listdir()), os.listdir("built"), open("old/a").read() + open("old/inner/b").read(), end="")`)).printed(t, "['built', 'old'] [] a\nb\n")
	}
}

func testLaterStepsSeeWhatTheFirstRemoved(t *testing.T, b *backend) {
	b.run(t, shell("rm -r /etc/skel /etc/debian_version; touch /tmp/gone; mkdir /etc/skel; touch /etc/skel/new")).printed(t, "")
	step(t, b.shared, shell("test ! -e /etc/debian_version && rm /tmp/gone && echo /etc/skel/.[a-z]* /etc/skel/*")).printed(t, "/etc/skel/.[a-z]* /etc/skel/new\n")
	b.run(t, shell("test -e /etc/debian_version -a -e /etc/skel/.profile")).printed(t, "")
}

// readLimits prints the memory limit, the CPU quota and period, and the limit of processes.
const readLimits = `cd /sys/fs/cgroup
if [ -e memory.max ]; then echo $(cat memory.max cpu.max pids.max)
else echo $(cat memory/memory.limit_in_bytes cpu/cpu.cfs_{quota,period}_us pids/pids.max); fi`

func testLimitsCanBeRead(t *testing.T, b *backend) {
	b.everywhere(t, func() *job {
		return shell(readLimits).as("1234").limit(api.Limits{MemoryMB: 256, CPUs: 1.5, PIDs: 77})
	}, "268435456 150000 100000 77\n")
}

func TestEachJobReadsItsOwnLimitsAndCannotChangeThem(t *testing.T) {
	// The second job leaves enough cache behind for its cgroup to be replaced.
	for i, before := range []string{"", "head -c 20M /dev/zero >big; ", "", ""} {
		memory := int64(64 + i)
		res := run(t, shell(before+readLimits).limit(api.Limits{MemoryMB: memory}))
		res.printed(t, strconv.FormatInt(memory<<20, 10)+" 200000 100000 256\n")
	}
	run(t, shell("find /sys/fs/cgroup -writable")).printed(t, "")
}

func testOnlyTheVictimIsOutOfMemory(t *testing.T, b *backend) {
	const hog = `python3 -c "import time; x = b'x' * (300 << 20); time.sleep(777)"`
	s := b.session(t, api.Limits{MemoryMB: 128})
	// An earlier job leaves a process, which grows and dies while this one runs.
	leave := func() {
		within(t, s, shell("rm -f go died; (until [ -e go ]; do sleep 0.01; done; "+hog+"; touch died) >/dev/null 2>&1 &")).printed(t, "")
	}
	const bystander = "touch go; until [ -e died ]; do sleep 0.01; done; exit 1"
	leave()
	within(t, s, shell(bystander)).ended(t, api.StatusFailed, 1)
	leave()
	within(t, s, evaluate("import os\nos.system('"+bystander+"')\n1/0")).ended(t, api.StatusFailed, 1)

	within(t, s, shell(hog+"; exit 1")).ended(t, api.StatusOutOfMemory, 1)
	within(t, s, evaluate("import subprocess\nsubprocess.run('''exec "+hog+" ''', shell=True, check=True)")).ended(t, api.StatusOutOfMemory, 1)
	within(t, s, evaluate("1/0")).ended(t, api.StatusFailed, 1)
}

// The limit of the sandbox's whole cgroup stands in for the host's memory.
func TestHostsShortageIsNotBlamedOnAJobWhoseFilesFilledItsLimit(t *testing.T) {
	limits := api.Limits{MemoryMB: 256}
	for name, start := range map[string]func(*testing.T, runner.Sandbox, *job) *running{
		"alone": func(t *testing.T, s runner.Sandbox, j *job) *running { return launch(t.Context(), t, s, j) },
		"in a session": func(t *testing.T, s runner.Sandbox, j *job) *running {
			session, err := s.Keep(t.Context(), "name", &command().limit(limits).Job)
			testenv.Must(t, err)
			t.Cleanup(session.Detach)
			r, _ := begin(t.Context(), t, session, j)
			return r
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := startSandbox(t, mainRunner, defaultImage)
			j := python(`
import os, sys
os.system("head -c 300M /dev/zero >big; sync; rm big")
print("up", flush=True)
sys.stdin.read()
x = b"x" * (200 << 20)`).limit(limits)
			stdin, feeder := io.Pipe()
			j.live = stdin
			r := start(t, s, j)
			r.await(t, "up\n")
			for _, path := range glob("/sys/fs/cgroup/*."+s.ID()+"/memory.max", "/sys/fs/cgroup/memory/*."+s.ID()+"/memory.limit_in_bytes") {
				testenv.Must(t, os.WriteFile(path, []byte("120M"), 0))
			}
			_ = feeder.Close()
			if res, err := r.wait(); err == nil || !strings.Contains(err.Error(), "machine ran out of memory") {
				t.Fatalf("got %v, and the error %v", res, err)
			}
		})
	}
}
