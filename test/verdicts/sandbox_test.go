//go:build linux

package verdicts

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
)

func TestStdinIsAFile(t *testing.T) {
	check(t, []program{
		{name: "sized", code: "import os; print(len(os.read(0, os.fstat(0).st_size)))", stdin: "abc", stdout: "3\n"},
		{name: "sized, and stored as a blob", code: "import os; print(len(os.read(0, os.fstat(0).st_size)))", stdin: strings.Repeat("x", 300_000), stdout: "300000\n"},
		{name: "read twice", code: "import sys; a = sys.stdin.read(); sys.stdin.seek(0); print(a, open(0, closefd=False).read())", stdin: "abc", stdout: "abc abc\n"},
		{name: "left for the next command", language: "bash", code: "head -n 1 >/dev/null; cat", stdin: "1\n2\n", stdout: "2\n"},
		{name: "mapped", language: "c", stdin: "abc", stdout: "abc", only: []way{bare, cold, asCase}, code: `#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
int main() { struct stat s; fstat(0, &s); return write(1, mmap(0, s.st_size, PROT_READ, MAP_PRIVATE, 0, 0), s.st_size) != 3; }`},
	})
}

func TestACaseCannotChangeTheInputOfTheNext(t *testing.T) {
	t.Parallel()
	input := strings.Repeat("x", 300_000) // large enough to be a cached blob
	same := api.Case{Stdin: input, Expected: new("300000\n")}
	job := run(t, api.JobRequest{Shell: new("wc -c; { chmod 666 /dev/stdin; echo y >/dev/stdin; } 2>/dev/null; true"), Cases: []api.Case{same, same}})
	if job.Status != api.StatusSucceeded {
		t.Errorf("got the cases %+v", job.Cases)
	}
}

func TestOutputArrivesWhole(t *testing.T) {
	check(t, []program{
		{name: "at process.exit", language: "javascript", code: `console.log("x".repeat(500000)); process.exit(0)`, stdout: strings.Repeat("x", 500_000) + "\n"},
		{name: "beyond what a pipe holds", language: "javascript", limits: api.Limits{OutputBytes: 8 << 20}, except: []way{runCode, session},
			code: `for (let i = 0; i < 6; i++) console.log("x".repeat(999999)); process.exit(0)`, stdout: strings.Repeat(strings.Repeat("x", 999_999)+"\n", 6)},
		{name: "before an uncaught error", language: "javascript", code: `console.log("x".repeat(500000)); throw new Error("boom")`,
			stdout: strings.Repeat("x", 500_000) + "\n", exitCode: 1, stderr: "boom", only: once},
	})
}

// A process counts its own write calls in /proc/self/io.
func TestPythonBuffersItsOutputWhereNobodyWatches(t *testing.T) {
	const code = `
for i in range(20000): print(i, i)
print(int(open("/proc/self/io").read().split()[7]) < 1000)`
	var lines strings.Builder
	for i := range 20_000 {
		fmt.Fprintln(&lines, i, i)
	}
	check(t, []program{
		{name: "buffered", code: code, stdout: lines.String() + "True\n", only: []way{bare, asCase, asRow, runCode}},
		{name: "live", code: code, stdout: lines.String() + "False\n", only: []way{cold, warm, session}},
	})
}

func TestTheStackIsAJudges(t *testing.T) {
	const largeArray = "int main() { volatile int a[3000000]; for (int i = 0; i < 3000000; i++) a[i] = i; return a[7] - 7; }"
	check(t, []program{
		{name: "a cached recursion", stdout: "100000\n", code: `import functools, sys
sys.setrecursionlimit(10**6)
@functools.cache
def depth(n): return n and depth(n - 1) + 1
print(depth(100000))`},
		{name: "a program that raises it", stdout: "True\n", code: `import resource
resource.setrlimit(resource.RLIMIT_STACK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
print(resource.getrlimit(resource.RLIMIT_STACK)[0] == resource.RLIM_INFINITY)`},
		{name: "a large local array", language: "c", code: largeArray},
		{name: "a smaller one on request", language: "c", code: largeArray, limits: api.Limits{StackMB: 8}, exitCode: 139, only: []way{cold, asCase, session}},
	})
}

func TestAJobCanRenameItsFolders(t *testing.T) {
	files := map[string]string{"data/a": "text"}
	check(t, []program{
		{name: "from files", code: `import os; os.rename("data", "old"); print(open("old/a").read())`, files: files, stdout: "text\n"},
		{name: "after a build", language: "c", files: files, only: once, code: "#include <stdio.h>\nint main() { return rename(\"data\", \"old\"); }"},
	})
}

func TestLimitsThatDockerLeavesOpenAreOpen(t *testing.T) {
	check(t, []program{
		{name: "ulimit", language: "bash", code: "set -e; ulimit -c unlimited; ulimit -s unlimited"},
		{name: "threads", stdout: "301\n", limits: api.Limits{MemoryMB: 256}, code: `import threading
done = threading.Event()
for _ in range(300): threading.Thread(target=done.wait).start()
print(threading.active_count())
done.set()`},
	})
}

// These commands do not name the job's limits, so each runtime must find them as it does under Docker.
func TestRuntimesFindTheirLimits(t *testing.T) {
	t.Parallel()
	const script = `java -XshowSettings:system -version 2>&1 | grep -o 'Memory Limit: .*'
node -p 'process.constrainedMemory() / 2 ** 20'`
	limits := api.Limits{MemoryMB: 256}
	for name, request := range map[string]api.JobRequest{
		"alone":        {Shell: new(script), Template: "polyglot", Limits: limits},
		"in a session": {Shell: new(script), Session: newSession(t, api.SessionRequest{Template: "polyglot", Limits: limits})},
	} {
		if job := run(t, request); !strings.HasPrefix(job.Stdout, "Memory Limit: 256.00M\n256") {
			t.Errorf("%s: got %q, and %q", name, job.Stdout, job.Stderr)
		}
	}
}
