//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8)}).Read(data)
	return data
}

func sha256sum(data []byte) string { return strings.TrimPrefix(api.Digest(data), "sha256:") + "  -\n" }

// The runner's tests go into each of these. Here they are seen from outside, as
// JSON, and in order, since some rows are about the job that comes next.
func TestOrdinaryAndAwkwardProgramsGetTheirOwnResult(t *testing.T) {
	const ok, failed = api.StatusSucceeded, api.StatusFailed
	const leftovers = `/etc/left /tmp/left /dev/shm/left ~/left`
	const bind = `import ctypes, socket, time; s = socket.create_server((\"\", 8000)); print(ctypes.CDLL(None).shmget(7, 64, 0o3600) >= 0)`
	s := shared(t)
	for _, c := range []struct {
		job            string
		status         api.Status
		exit           int
		stdout, stderr string // stderr is a part
	}{
		{`"shell": "sleep 300 & echo up"`, ok, 0, "up\n", ""},
		{`"argv": ["wc", "-c"], "stdin": "abc"`, ok, 0, "3\n", ""},
		{`"argv": ["wc", "-c"]`, ok, 0, "0\n", ""},
		{`"argv": ["printf", "%s|", "$HOME", "a b", "*", ""]`, ok, 0, "$HOME|a b|*||", ""},
		{`"code": "print(input())\nraise ValueError('no')", "stdin_base64": "w6kK"`, failed, 1, "é\n", "ValueError: no"},
		{`"shell": "echo $K $(id -u) $PWD; ./x; cat a", "env": {"K": "é=1"}, "user": "1000", "cwd": "sub",
		  "files": {"sub/x": {"base64": "ZWNobyB4", "mode": "0755"}, "/work/sub/a": {"text": "a\r\n"}}`, ok, 0, "é=1 1000 /work/sub\nx\na\r\n", ""},
		{`"shell": "echo a; echo b >&2; echo c", "merge_stderr": true`, ok, 0, "a\nb\nc\n", ""},

		{`"shell": "while :; do :; done", "limits": {"cpu_time_s": 0.1}`, api.StatusTimedOut, 137, "", ""},
		{`"code": "b'x' * (1 << 30)", "limits": {"memory_mb": 128}`, api.StatusOutOfMemory, 137, "", ""},
		{`"shell": "exit 137"`, failed, 137, "", ""},
		{`"shell": "exit 124"`, failed, 124, "", ""},
		{`"shell": "kill -TERM $$"`, failed, 143, "", ""},
		{`"shell": "kill -TERM 1; kill -SEGV 1; kill -9 -1; echo alive; exit 3"`, failed, 3, "alive\n", ""},
		{`"code": "import os, signal\nwhile os.fork(): pass\nsignal.pause()", "limits": {"pids": 20}`, failed, 1, "", "temporarily unavailable"},
		{`"shell": "head -c 200M /dev/zero > big", "limits": {"disk_mb": 64}`, failed, 1, "", "No space left"},
		{`"shell": "head -c 32M /dev/zero > big && ls", "limits": {"disk_mb": 64}`, ok, 0, "big\n", ""},

		{`"argv": ["no-such-tool"]`, failed, 127, "", "no-such-tool"},
		{`"argv": ["./x"], "files": {"x": {"text": "echo"}}`, failed, 126, "", "./x"},

		{`"shell": "touch ` + leftovers + `; setsid sleep 777 & read r < <(python3 -c '` + bind + `; time.sleep(777)'); echo $r"`, ok, 0, "True\n", ""},
		{`"shell": "ls ` + leftovers + `; pgrep -x 'sleep|python3'; python3 -c '` + bind + `'"`, ok, 0, "True\n", "No such file"},
		{`"shell": "cut -sd: -f1 /proc/net/dev | tr -d ' '; env | grep SANDQ"`, failed, 1, "lo\n", ""},

		{`"shell": "echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS", "limits": {"cpus": 1}`, ok, 0, "1 1\n", ""},
		{`"shell": "echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS", "limits": {"cpus": 2}, "env": {"OMP_NUM_THREADS": "7"}`, ok, 0, "7 2\n", ""},
	} {
		job := decode[api.Job](t, s.call(t, "POST /v1/jobs?wait=5m", "{"+c.job+"}"))
		if job.Status != c.status || job.ExitCode == nil || *job.ExitCode != c.exit || job.Stdout != c.stdout ||
			!strings.Contains(job.Stderr, c.stderr) || job.Attempts != 1 || job.Error != nil {
			t.Errorf("%s:\ngot %+v\nwant %s, %d, %q, %q", c.job, job, c.status, c.exit, c.stdout, c.stderr)
		}
	}
}

func TestMissingFolderIsAnErrorThatNamesIt(t *testing.T) {
	job := shared(t).run(t, api.JobRequest{Argv: []string{"true"}, Cwd: "nowhere"})
	if job.Status != api.StatusError || job.Attempts != 0 || job.ExitCode != nil ||
		job.Error.Code != api.CodeCwdNotFound || !strings.Contains(job.Error.Message, "nowhere") {
		t.Errorf("got %+v", job)
	}
}

func TestLargeBinaryStdinArrivesWholeAndMayBeIgnored(t *testing.T) {
	s, data := shared(t), noise(8<<20)
	expect(t, s.run(t, api.JobRequest{Argv: []string{"sha256sum"}, StdinBase64: data}), api.StatusSucceeded, sha256sum(data))
	// The dispatcher has made a blob of it.
	expect(t, s.run(t, api.JobRequest{Argv: []string{"true"}, StdinBlob: api.Digest(data)}), api.StatusSucceeded, "")
	cat := api.JobRequest{Argv: []string{"cat"}, StdinBlob: api.Digest(data), Limits: api.Limits{OutputBytes: 8 << 20}}
	expect(t, s.run(t, cat), api.StatusSucceeded, string(data))
}

func TestJobWithManySmallFilesIsTooLargeForRedisAndStillRuns(t *testing.T) {
	request := shell("cat in/* | wc -c")
	request.Files = map[string]api.File{}
	for i := range 200 {
		request.Files[fmt.Sprint("in/", i)] = api.File{Base64: noise(1000)}
	}
	expect(t, shared(t).run(t, request), api.StatusSucceeded, "200000\n")
}

func TestResultEchoesTheRequestAndReportsUsage(t *testing.T) {
	request := python("import time\nkept = b'x' * (64 << 20)\nwhile time.process_time() < 0.2: pass\ntime.sleep(0.3)")
	request.Name, request.Labels = "Human/0 *>\x00\n é", map[string]string{"a.b:c": "{x}"}
	job := shared(t).run(t, request)
	if job.Name != request.Name || job.Labels["a.b:c"] != "{x}" || job.Template != "default" || job.Worker == "" ||
		api.ValidateDigest("", job.ImageDigest) != nil || job.FinishedAt.Before(job.CreatedAt) {
		t.Errorf("got %+v", job)
	}
	if job.CPUMS < 190 || job.RunMS < job.CPUMS+200 || job.PeakMemoryBytes < 64<<20 || job.PeakMemoryBytes > 128<<20 {
		t.Errorf("used %v ms of CPU in %v ms, and %d bytes", job.CPUMS, job.RunMS, job.PeakMemoryBytes)
	}
}

// processesOf counts the host's processes that have a word in their arguments.
func processesOf(word string) (n int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if argv, _ := os.ReadFile(path); strings.Contains(string(argv), word) {
			n++
		}
	}
	return n
}

func TestTimeoutKeepsTheOutputAndEndsEveryProcess(t *testing.T) {
	s, mark := shared(t), api.NewID()
	request := python(`import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print("before")
if os.fork() == 0: os.setsid()
os.execvp("sleep", ["` + mark + `", "777"])`)
	// A busy machine may not get Python as far as its print within a short limit.
	for request.Limits.TimeoutS = 0.5; request.Limits.TimeoutS < 60; request.Limits.TimeoutS *= 4 {
		job := s.run(t, request)
		if job.Status != api.StatusTimedOut || job.RunMS < 1000*request.Limits.TimeoutS || processesOf(mark) != 0 {
			t.Fatalf("got %+v, and %d processes are left", job, processesOf(mark))
		}
		if job.Stdout == "before\n" {
			return
		}
	}
	t.Error("the output was never kept")
}

func TestCancelEndsEveryProcessAndKeepsTheOutput(t *testing.T) {
	s, mark := shared(t), api.NewID()
	id := s.start(t, shell("echo before; (exec -a "+mark+" sleep 777) & exec -a "+mark+" sleep 777"))
	testenv.Eventually(t, "both processes run", func() bool { return processesOf(mark+"\x00777") == 2 })
	expect(t, decode[api.Job](t, s.call(t, "POST /v1/jobs/"+id+"/cancel?wait=5m", "")), api.StatusCanceled, "before\n")
	if n := processesOf(mark); n != 0 {
		t.Errorf("%d processes are left", n)
	}
}
