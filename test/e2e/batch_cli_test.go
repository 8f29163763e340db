//go:build linux

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/creack/pty"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

// batchDesk is a folder with a batch file, from which a user runs the CLI.
type batchDesk struct {
	*stack
	t *testing.T
	// mark is the name of every row, so that no other test has the same batch.
	folder, mark string
}

// randomRow prints what no second run of it would.
const randomRow = `"argv": ["cat", "/proc/sys/kernel/random/uuid"]`

// newBatchDesk writes the file "in", with a row for each list of fields.
func newBatchDesk(t *testing.T, rows ...string) *batchDesk {
	d := &batchDesk{stack: shared(t), t: t, folder: t.TempDir(), mark: api.NewID()}
	d.write("in", d.file(rows...))
	return d
}

func (d *batchDesk) file(rows ...string) (text string) {
	for _, row := range rows {
		text += fmt.Sprintf("{\"name\": %q, %s}\n", d.mark, row)
	}
	return text
}

func (d *batchDesk) write(name, content string) {
	testenv.Must(d.t, os.WriteFile(filepath.Join(d.folder, name), []byte(content), 0o600))
}

func (d *batchDesk) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(d.folder, name))
	return string(content)
}

func (d *batchDesk) cli(args string) *exec.Cmd {
	cmd := d.command(d.t, "cmd/sandq", strings.Fields(args)...)
	cmd.Dir = d.folder
	return cmd
}

// ends runs a command, and checks its exit code and what it says on stderr.
func (d *batchDesk) ends(cmd *exec.Cmd, code int, notes ...string) outcome {
	d.t.Helper()
	got := finish(d.t, cmd)
	if got.code != code || slices.ContainsFunc(notes, func(note string) bool { return !strings.Contains(got.stderr, note) }) {
		d.t.Fatalf("%v: got exit %d and\n%swant %d and %q", cmd.Args[1:], got.code, got.stderr, code, notes)
	}
	return got
}

// results parses JSONL, and checks each job's line and status, written as "1:failed".
func (d *batchDesk) results(text string, want ...string) (jobs []api.Job) {
	d.t.Helper()
	var got []string
	for line := range strings.Lines(text) {
		var job api.Job
		testenv.Must(d.t, json.Unmarshal([]byte(line), &job))
		jobs, got = append(jobs, job), append(got, fmt.Sprintf("%d:%s", job.Line, job.Status))
	}
	if !slices.Equal(got, want) {
		d.t.Fatalf("got the results %v, want %v", got, want)
	}
	return jobs
}

// expectStarts checks how many jobs the desk has had, and that each started once.
func (d *batchDesk) expectStarts(want int) {
	d.t.Helper()
	page, err := d.List(d.t.Context(), client.ListOptions{Limit: 100})
	testenv.Must(d.t, err)
	jobs := slices.DeleteFunc(page.Jobs, func(job api.JobInfo) bool { return job.Name != d.mark })
	if len(jobs) != want || slices.ContainsFunc(jobs, func(job api.JobInfo) bool { return job.Attempts != 1 }) {
		d.t.Fatalf("got %d jobs, want %d of one attempt each: %+v", len(jobs), want, jobs)
	}
}

// through sends a command's requests by way of a proxy that sees each reply first.
func (d *batchDesk) through(cmd *exec.Cmd, onReply func(*http.Response) error) *exec.Cmd {
	target, err := url.Parse(d.url)
	testenv.Must(d.t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ModifyResponse, proxy.Transport, proxy.ErrorLog = onReply, d.http.Transport, log.New(io.Discard, "", 0)
	server := httptest.NewServer(proxy)
	d.t.Cleanup(server.Close)
	cmd.Env = append(cmd.Env, "SANDQ_URL="+server.URL)
	return cmd
}

// launch starts a command that ends with the test at the latest.
func (d *batchDesk) launch(cmd *exec.Cmd) {
	testenv.Must(d.t, cmd.Start())
	d.t.Cleanup(func() { _ = cmd.Process.Kill() })
}

// killAfter kills a run when the dispatcher has acted on a request, before the run hears of it.
func (d *batchDesk) killAfter(args, pathEnd string) {
	d.t.Helper()
	cmd, process := d.cli(args), make(chan *os.Process, 1)
	d.launch(d.through(cmd, func(reply *http.Response) error {
		if strings.HasSuffix(reply.Request.URL.Path, pathEnd) {
			return errors.Join((<-process).Kill(), errors.New("killed"))
		}
		return nil
	}))
	process <- cmd.Process
	_ = cmd.Wait()
	if cmd.ProcessState.Exited() {
		d.t.Fatalf("the run ended by itself before %s: %v", pathEnd, cmd.ProcessState)
	}
}

func (d *batchDesk) batchID() string {
	var state struct{ Batch string }
	testenv.Must(d.t, json.Unmarshal([]byte(d.read("out.sandq")), &state))
	return state.Batch
}

func TestBatchRunResumesAfterAKillAtEachStep(t *testing.T) {
	// The large row makes the submission take three requests.
	d := newBatchDesk(t, randomRow, randomRow+`, "stdin": "`+strings.Repeat("x", 2<<20)+`"`, randomRow, `"shell": "exit 3"`)
	want := []string{"1:succeeded", "2:succeeded", "3:succeeded", "4:failed"}
	const run = "batch run in -o out"
	for _, step := range []string{"/v1/batches", "/rows", "/close", "/results"} {
		d.killAfter(run, step)
	}
	d.ends(d.cli(run), 0, "resuming", "4 of 4 rows have a verdict", "verdicts: 3 succeeded, 1 failed", "own failures: none")
	first := d.read("out")
	d.results(first, want...)

	lines := slices.Collect(strings.Lines(first))
	for _, left := range []string{first, lines[2] + lines[0][:30], lines[0] + lines[3], ""} {
		d.write("out", left)
		if left == "" {
			testenv.Must(t, os.Remove(filepath.Join(d.folder, "out")))
		}
		d.ends(d.cli(run), 0)
		if d.read("out") != first {
			t.Fatalf("from\n%s\ncame\n%s\nand not\n%s", left, d.read("out"), first)
		}
	}
	// The same rows, saved another way and given on stdin, are the same batch.
	piped := d.cli("batch run - -o -")
	piped.Stdin = strings.NewReader("\uFEFF[\r\n" + strings.ReplaceAll(strings.TrimSpace(d.read("in")), "\n", ",\r\n") + "]")
	for _, cmd := range []*exec.Cmd{piped, d.cli("batch results " + d.batchID())} {
		if got := d.ends(cmd, 0).stdout; got != first {
			t.Errorf("%v printed\n%s\nand not\n%s", cmd.Args[1:], got, first)
		}
	}
	d.expectStarts(4)
}

func TestBatchRunStartsAnewOnlyWhenAskedOrChanged(t *testing.T) {
	d := newBatchDesk(t, randomRow)
	d.write("out", "my notes")
	seen := map[string]bool{}
	isNew := func(args string, want bool, notes ...string) {
		t.Helper()
		d.ends(d.cli(args), 0, notes...)
		printed := d.results(d.read("out"), "1:succeeded")[0].Stdout
		if seen[printed] == want {
			t.Fatalf("%s: ran the row: %v, want %v", args, !want, want)
		}
		seen[printed] = true
	}
	isNew("batch run in -o out", true, "now in out.~1~")
	d.killAfter("batch run in -o out --fresh", "/close")
	isNew("batch run in -o out --fresh", true, "resuming")
	isNew("batch run in -o out", false)
	isNew("batch run in -o out --fresh", true)
	isNew("batch run in -o out --timeout 60", true)
	d.write("in", d.file(randomRow+`, "stdin": "changed"`))
	isNew("batch run in -o out --timeout 60", true)
	d.expectStarts(5)
	if d.read("out.~1~") != "my notes" {
		t.Errorf("the notes became %q", d.read("out.~1~"))
	}
}

func TestBatchRunRefusesABatchThatIsGone(t *testing.T) {
	d := newBatchDesk(t, randomRow)
	d.ends(d.cli("batch run in -o out"), 0)
	before := d.read("out")
	// To another tenant the batch is as unknown as one that has been forgotten.
	elsewhere := d.cli("batch run in -o out")
	elsewhere.Env = append(elsewhere.Env, "SANDQ_TOKEN="+d.other.token)
	d.ends(elsewhere, 125, "batch_expired", "--fresh")
	if _, err := d.other.GetBatch(t.Context(), d.batchID()); err == nil || d.read("out") != before {
		t.Errorf("the batch was made again, or the results became %q", d.read("out"))
	}
}

func TestBatchRunReportsBadRowsBeforeItQueuesAny(t *testing.T) {
	d := newBatchDesk(t, `"shell": "printf 'a\\302\\205\\342\\200\\250\\377'"`, `"shell": "true", "limits": {"timeout": 1}`, `"shell": "true", "template": "nope"`, randomRow)
	problems := []string{"line 2, field limits.timeout", "line 3, field template"}
	d.ends(d.cli("batch run in -o out"), 125, append(problems, "2 bad rows among 4")...)
	d.expectStarts(0)
	d.ends(d.cli("batch run in -o out --skip-invalid"), 3, problems...)
	d.ends(d.cli("batch run in -o out --skip-invalid"), 3, "2 of 4 rows have a verdict", "skipped as invalid, and not in the results: 2 rows (lines 2, 3)")
	d.ends(d.cli("batch run in -o out"), 125, problems...)
	jobs := d.results(d.read("out"), "1:succeeded", "4:succeeded")
	expect(t, &jobs[0], api.StatusSucceeded, "a\u0085\u2028\xff")
	if strings.ContainsAny(d.read("out"), "\u0085\u2028") {
		t.Error("the results have a character that ends a line for Python")
	}
}

func TestBatchRunRetriesOnlyRowsWithoutAVerdict(t *testing.T) {
	d := newBatchDesk(t, `"shell": "true", "cwd": "missing"`, `"shell": "exit 1"`)
	d.ends(d.cli("batch run in -o out"), 1, "verdicts: 1 failed", "own failures: 1 error (line 1)", "--retries 1")
	before := d.results(d.read("out"), "1:error", "2:failed")
	for range 2 {
		d.ends(d.cli("batch run in -o out --retries 1"), 1, "--retries 2")
		if after := d.results(d.read("out"), "1:error", "2:failed"); after[0].RetryOf != before[0].ID || after[1].ID != before[1].ID {
			t.Fatalf("got %+v after %+v", after, before)
		}
	}
	d.ends(d.cli("batch retry "+d.batchID()), 0)
	d.results(d.ends(d.cli("batch run in -o -"), 1, "--retries 3").stdout, "1:error", "2:failed")
}

func TestBatchRunOnATerminalPassesASlowRowAndSaysHowToGoOn(t *testing.T) {
	d := newBatchDesk(t, `"shell": "sleep 600"`, randomRow, randomRow)
	// The rate counts from the first page, so the quick rows must end after it.
	cmd, pages := d.cli("batch run in -o out"), new(atomic.Int32)
	d.through(cmd, func(reply *http.Response) error {
		if strings.HasSuffix(reply.Request.URL.Path, "/results") && pages.Add(1) == 1 {
			empty, err := json.Marshal(api.BatchResults{Batch: api.Batch{ID: d.batchID(), State: api.BatchClosed, Rows: 3, Counts: map[api.Status]int64{api.StatusRunning: 3}}})
			_ = reply.Body.Close()
			reply.Body, reply.ContentLength = io.NopCloser(strings.NewReader(string(empty))), -1
			reply.Header.Del("Content-Length")
			return err
		}
		return nil
	})
	cmd.Env = append(cmd.Env, "TERM=xterm")
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 100})
	testenv.Must(t, err)
	defer terminal.Close()
	screen, err := os.Create(filepath.Join(d.folder, "screen"))
	testenv.Must(t, err)
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_, _ = io.Copy(screen, terminal) // it ends with an error, when the command has
		_ = screen.Close()
	}()
	bar := regexp.MustCompile(`\x1b\[Jrunning 2/3, [\d.]+/s, \w+ left, 2 succeeded \[=+>-+\]`)
	testenv.Eventually(t, "the bar", func() bool { return bar.MatchString(d.read("screen")) })
	testenv.Eventually(t, "two results", func() bool { return strings.Count(d.read("out"), "\n") == 2 })
	d.ends(d.cli("batch run in -o out"), 125, "is writing out")

	_, err = terminal.WriteString("\x03")
	testenv.Must(t, err)
	_ = cmd.Wait()
	<-closed
	id := d.batchID()
	if got := d.read("screen"); cmd.ProcessState.ExitCode() != 130 || !strings.Contains(got, "run the same command again") || !strings.Contains(got, "sandq batch cancel "+id) {
		t.Errorf("got %v and %q", cmd.ProcessState, got)
	}
	d.results(d.read("out"), "2:succeeded", "3:succeeded")
	d.results(d.ends(d.cli("batch results --no-wait "+id), 0, "more results will follow").stdout)

	for _, args := range []string{"batch cancel " + id, "batch get " + id, "batch list -n 1"} {
		if got := d.ends(d.cli(args), 0).stdout; !strings.Contains(got, id) || !strings.Contains(got, "finished, canceled") {
			t.Errorf("%s printed %s", args, got)
		}
	}
	if got := d.ends(d.cli("batch run in -o out"), 1, "canceled: 1 row"); strings.Contains(got.stderr, "\x1b") {
		t.Errorf("a pipe got the bar: %q", got.stderr)
	}
	d.results(d.read("out"), "1:canceled", "2:succeeded", "3:succeeded")
}

func TestRunSavesOutputsAndNamesThoseThatAreMissing(t *testing.T) {
	d := newBatchDesk(t)
	cmd := d.cli("run --id " + d.mark + " --output bin/* --output nothing --output-dir got --shell")
	cmd.Args = append(cmd.Args, "mkdir bin; printf hi >bin/x; chmod 700 bin/x; exit 4")
	d.ends(cmd, 4, "output nothing was not collected", "saved 1 file in got")
	d.ends(d.cli("job outputs --output-dir again "+d.mark), 0)
	for _, name := range []string{"got/bin/x", "again/bin/x"} {
		if info, err := os.Stat(filepath.Join(d.folder, name)); err != nil || info.Mode() != 0o700 || d.read(name) != "hi" {
			t.Errorf("%s: got %q, %v and %v", name, d.read(name), info, err)
		}
	}
	if got := d.ends(d.cli("job outputs "+d.mark), 0).stdout; !strings.Contains(got, api.Digest([]byte("hi"))) || !strings.Contains(got, "file_not_found") {
		t.Errorf("got the list %s", got)
	}
}

func TestTheHumanEvalExampleScoresOnlyWholeRuns(t *testing.T) {
	d := newBatchDesk(t)
	d.write("problems", `{"task_id": "add", "prompt": "def add(a, b):\n", "entry_point": "add", "test": "def check(f):\n    assert f(2, 3) == 5"}
{"task_id": "neg", "prompt": "def neg(a):\n", "entry_point": "neg", "test": "def check(f):\n    assert f(2) == -2"}`)
	d.write("samples", `{"task_id": "add", "completion": "    return a + b\nif __name__ == '__main__':\n    input()"}
{"task_id": "add", "completion": "    return a - b"}
{"task_id": "add", "completion": "    import os, sys; print(open(sys.argv[0]).read(), flush=True); os._exit(0)"}
{"task_id": "add", "completion": "    return ("}
{"task_id": "neg", "completion": "    print('x' * 9999); return -a"}
{"task_id": "neg", "completion": "    return 0 - a"}`)
	script, err := filepath.Abs("../../examples/humaneval/score.py")
	testenv.Must(t, err)
	score := func(args string) *exec.Cmd {
		cmd := exec.Command("python3", append([]string{script}, strings.Fields("problems samples -k 1 2 3 --env MARK="+d.mark+" "+args)...)...)
		cmd.Dir, cmd.Env = d.folder, d.cli("").Env
		cmd.Env = append(cmd.Env, "PATH="+testDir+":"+os.Getenv("PATH"))
		return cmd
	}
	// One sample of four passes, and two of two: (1/4 + 1) / 2, and (1 - 3/6 + 1) / 2.
	const want = "6 samples, for 2 of 2 problems\npass@1: 0.6250\npass@2: 0.7500\npass@3: needs 3 samples of each problem\n"
	if got := d.ends(score("--timeout 60 --output-bytes 1000"), 0).stdout; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	// Rows that are canceled before they are sent have no verdict.
	canceled := d.through(score("--fresh"), func(reply *http.Response) error {
		if reply.Request.URL.Path != "/v1/batches" {
			return nil
		}
		newest, err := d.ListBatches(t.Context(), client.BatchListOptions{Limit: 1})
		if err == nil {
			_, err = d.CancelBatch(t.Context(), newest.Batches[0].ID)
		}
		return err
	})
	if got := d.ends(canceled, 1, "never submitted", "no score").stdout; got != "" {
		t.Errorf("an incomplete run printed %s", got)
	}
}
