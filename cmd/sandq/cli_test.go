package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sandq/sandq/api"
)

// scripted is a dispatcher whose every job has the same output and result.
type scripted struct {
	output  []api.OutputEvent
	result  api.JobInfo
	waiting string
	// whileRunning, if set, is called after the output, and the result waits for a cancel.
	whileRunning func()

	mu        sync.Mutex
	submitted []api.JobRequest
	blobs     map[string]int
	canceled  chan struct{}
}

func (s *scripted) start(t *testing.T) *scripted {
	s.blobs, s.canceled = map[string]int{}, make(chan struct{})
	s.result.ID = "j"
	reply := func(w http.ResponseWriter, v any) { _ = json.NewEncoder(w).Encode(v) }
	event := func(w http.ResponseWriter, name string, v any) {
		data, _ := json.Marshal(v)
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", name, data)
		w.(http.Flusher).Flush()
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/jobs", func(w http.ResponseWriter, r *http.Request) {
		var job api.JobRequest
		if err := json.NewDecoder(r.Body).Decode(&job); err != nil || job.Validate() != nil {
			t.Errorf("an invalid job was sent: %v, %v", err, job.Validate())
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.submitted = append(s.submitted, job)
		reply(w, api.JobInfo{ID: "j", Status: api.StatusQueued, Waiting: s.waiting})
	})
	mux.HandleFunc("GET /v1/jobs/j", func(w http.ResponseWriter, _ *http.Request) {
		job := api.Job{JobInfo: s.result}
		job.SetOutput([]byte("kept\xff"), nil)
		reply(w, job)
	})
	mux.HandleFunc("GET /v1/jobs/j/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, e := range s.output {
			event(w, "output", e)
		}
		if s.whileRunning != nil {
			s.whileRunning()
			select {
			case <-s.canceled:
			case <-r.Context().Done():
			}
		}
		event(w, "result", s.result)
	})
	mux.HandleFunc("POST /v1/jobs/{id}/cancel", func(w http.ResponseWriter, _ *http.Request) {
		close(s.canceled)
		reply(w, api.JobInfo{ID: "j", Status: api.StatusRunning})
	})
	mux.HandleFunc("GET /v1/jobs", func(w http.ResponseWriter, r *http.Request) {
		reply(w, map[string]api.JobList{
			"":  {Jobs: []api.JobInfo{s.result}, Next: "a"},
			"a": {Next: "b"},
			"b": {Jobs: []api.JobInfo{{ID: "oldest"}}},
		}[r.URL.Query().Get("cursor")])
	})
	mux.HandleFunc("PUT /v1/blobs/{digest}", func(w http.ResponseWriter, r *http.Request) {
		data, _ := io.ReadAll(r.Body)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.blobs[api.Digest(data)] = len(data)
		reply(w, api.Blob{})
	})
	mux.HandleFunc("HEAD /v1/blobs/{digest}", http.NotFound)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	t.Setenv("SANDQ_URL", server.URL)
	t.Setenv("SANDQ_TOKEN", "secret")
	return s
}

type cliOutcome struct {
	code           int
	stdout, stderr string
}

func runCLI(ctx context.Context, stdin string, args ...string) cliOutcome {
	var stdout, stderr strings.Builder
	code := execute(ctx, args, strings.NewReader(stdin), &stdout, &stderr)
	return cliOutcome{code, stdout.String(), stderr.String()}
}

func (o cliOutcome) expect(t *testing.T, code int, stdout string, notes ...string) {
	t.Helper()
	ok := o.code == code && o.stdout == stdout && (len(notes) > 0 || o.stderr == "")
	for _, note := range notes {
		ok = ok && strings.Contains(o.stderr, note)
	}
	if !ok {
		t.Errorf("got exit %d, stdout %q, stderr %q; want %d, %q, %q", o.code, o.stdout, o.stderr, code, stdout, notes)
	}
}

func outputPiece(attempt int, stream api.Stream, data string) api.OutputEvent {
	e := api.OutputEvent{Attempt: attempt, Stream: stream}
	e.SetData([]byte(data))
	return e
}

func TestRunExitsWithTheJobsCodeAndNotesWhatOutputHides(t *testing.T) {
	for _, c := range []struct {
		result api.JobInfo
		code   int
		notes  []string
	}{
		{api.JobInfo{Status: api.StatusSucceeded, ExitCode: new(0)}, 0, nil},
		{api.JobInfo{Status: api.StatusFailed, ExitCode: new(3)}, 3, nil},
		{api.JobInfo{Status: api.StatusTimedOut, ExitCode: new(137), RunMS: 2001}, 124, []string{"timed out after 2s"}},
		{api.JobInfo{Status: api.StatusOutOfMemory, ExitCode: new(0)}, 137, []string{"out of memory"}},
		{api.JobInfo{Status: api.StatusCanceled}, 130, []string{"before it started"}},
		{api.JobInfo{Status: api.StatusLost, Error: api.NewError(api.CodeWorkerLost, "gone")}, 125, []string{"gone", "may have run"}},
		{api.JobInfo{Status: api.StatusSucceeded, StdoutTruncated: true, StderrTruncated: true, Attempts: 2}, 0,
			[]string{"stdout was truncated", "stderr was truncated", "attempt 2"}},
		{api.JobInfo{Status: api.StatusSucceeded, Report: api.Report{Evaluation: api.Evaluation{StateReset: true}}}, 0,
			[]string{"processes and Python variables are gone", "files are kept"}},
		{api.JobInfo{Status: api.StatusSucceeded, ExitCode: new(0), OutputLost: true}, 125, []string{"was lost"}},
	} {
		(&scripted{result: c.result, output: []api.OutputEvent{outputPiece(1, api.Stdout, "a\xff\x00")}}).start(t)
		runCLI(t.Context(), "", "run", "--", "x").expect(t, c.code, "a\xff\x00", c.notes...)

		got := runCLI(t.Context(), "", "run", "--json", "x")
		var job api.Job
		if err := json.Unmarshal([]byte(got.stdout), &job); err != nil || job.Status != c.result.Status || got.code != c.code {
			t.Errorf("--json of a job that is %s: %+v", c.result.Status, got)
		}
	}
}

func TestNotesGetALineOfTheirOwn(t *testing.T) {
	(&scripted{
		waiting: "no worker serves the group",
		output:  []api.OutputEvent{outputPiece(1, api.Stderr, "half"), outputPiece(2, api.Stderr, "whole\n")},
		result:  api.JobInfo{Status: api.StatusSucceeded, Attempts: 2},
	}).start(t)
	runCLI(t.Context(), "", "run", "x").expect(t, 0, "", "half\nsandq: ", "attempt 2\n", "sandq: waiting: no worker serves the group\n")
}

func TestEveryFlagReachesTheJob(t *testing.T) {
	s := (&scripted{}).start(t)
	t.Setenv("MINE", "copied")
	line := "run -d --id i --name n -t t --image m -e A=b,c=d -e MINE -w sub -u 1:2 -l k=v -i --timeout 1m30s --cpu-time 0.5 --cpus 2 " +
		"--memory-mb 64 --stack-mb 16 --disk-mb 32 --pids 9 --output-bytes 7 --keep ends --merge-stderr --idempotent --priority low --start-within 5 " +
		"echo -n --json"
	runCLI(t.Context(), "in", strings.Fields(line)...).expect(t, 0, "j\n")
	runCLI(t.Context(), "", "run", "-d", "--id", "i", "--login", "--shell", "").expect(t, 0, "j\n")
	runCLI(t.Context(), "1", "run", "-d", "--id", "i", "--code", "-", "--language", "js", "--no-warm").expect(t, 0, "j\n")
	want := []api.JobRequest{{
		ID: "i", Name: "n", Template: "t", Image: "m", Argv: []string{"echo", "-n", "--json"}, StdinBase64: []byte("in"),
		Env: map[string]string{"A": "b,c=d", "MINE": "copied"}, Cwd: "sub", User: "1:2", Labels: map[string]string{"k": "v"},
		Keep: api.KeepEnds, MergeStderr: true, Idempotent: true, Priority: api.PriorityLow, StartWithinS: 5,
		Limits: api.Limits{TimeoutS: 90, CPUTimeS: 0.5, CPUs: 2, MemoryMB: 64, StackMB: 16, DiskMB: 32, PIDs: 9, OutputBytes: 7},
	}, {ID: "i", Shell: new(""), Login: true}, {ID: "i", Code: new("1"), Language: "js", Warm: new(false)}}
	if !reflect.DeepEqual(s.submitted, want) {
		t.Errorf("got  %+v\nwant %+v", s.submitted, want)
	}
}

func TestFilesKeepTheirModeAndLargeInputsBecomeBlobs(t *testing.T) {
	s := (&scripted{}).start(t)
	t.Chdir(t.TempDir())
	big, stdin := strings.Repeat("b", maxInline+1), strings.Repeat("s", 3*maxInline)
	for name, content := range map[string]string{"src/bin/tool": "x", "src/empty": "", "big": big} {
		_ = os.MkdirAll(filepath.Dir(name), 0o700)
		if err := os.WriteFile(name, []byte(content), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	runCLI(t.Context(), stdin, "run", "-d", "-i", "-f", "src/", "-f", "/data/=big", "-f", "t=src/bin/tool", "x").expect(t, 0, "j\n")
	job, tool := s.submitted[0], api.File{Base64: []byte("x"), Mode: "0700"}
	want := map[string]api.File{
		"src/bin/tool": tool, "t": tool, "src/empty": {Base64: []byte{}, Mode: "0700"},
		"/data/big": {Blob: api.Digest([]byte(big)), Mode: "0700"},
	}
	if !reflect.DeepEqual(job.Files, want) || s.blobs[want["/data/big"].Blob] != len(big) || s.blobs[job.StdinBlob] != len(stdin) {
		t.Errorf("got the files %+v, the stdin %q and the blobs %v", job.Files, job.StdinBlob, s.blobs)
	}
}

func TestMistakesExit125AndSubmitNothing(t *testing.T) {
	s := (&scripted{}).start(t)
	t.Chdir(t.TempDir())
	if err := os.Symlink("nowhere", "link"); err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]string{
		"run":                                    "exactly one of",
		"run --shell a b":                        "exactly one of",
		"run --bogus x":                          "sandq run --help",
		"run --timeout soon x":                   "1m30s",
		"run --timeout NaN x":                    "1m30s",
		"run --id= x":                            "--id is empty",
		"run --priority top x":                   "Use high, normal or low",
		"run -e SANDQ_NEVER_SET x":               "is not set here",
		"run -l key x":                           "KEY=VALUE",
		"run -i --code -":                        "both the program and its input",
		"run -i --stdin f x":                     "not both",
		"run --stdin missing x":                  "missing: no such file",
		"run -f missing x":                       "missing: no such file",
		"run -f . x":                             "link is a link",
		"run -f ../a=. x":                        `contains ".."`,
		"run caf\xe9":                            "not UTF-8",
		"job bogus":                              "unknown command",
		"job get":                                "sandq job list",
		"job list --status finished":             "timed_out",
		"run --parallel x":                       "has no session",
		"session list --key=":                    "--key is empty",
		"snapshot set s":                         "give --name or --ttl",
		"job results --cursor 1 --cursor-file f": "not both",
		"bogus":                                  "unknown command",
	} {
		runCLI(t.Context(), "", strings.Fields(line)...).expect(t, 125, "", want)
	}
	if len(s.submitted) > 0 {
		t.Errorf("submitted %+v", s.submitted)
	}
}

func TestAnInterruptCancelsTheJobAndAwaitsItsEnd(t *testing.T) {
	interrupt := func() { _ = syscall.Kill(os.Getpid(), syscall.SIGINT) }
	(&scripted{whileRunning: interrupt, result: api.JobInfo{Status: api.StatusCanceled, Attempts: 1}}).start(t)
	runCLI(t.Context(), "", "run", "x").expect(t, 130, "", "canceling job j", "was canceled")
}

func TestAClosedPipeCancelsTheJob(t *testing.T) {
	s := (&scripted{whileRunning: func() {}, output: []api.OutputEvent{outputPiece(1, api.Stdout, "y\n")}}).start(t)
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	_ = r.Close()
	if code := execute(t.Context(), []string{"run", "yes"}, nil, w, t.Output()); code != 141 {
		t.Errorf("got exit %d, want 141", code)
	}
	select {
	case <-s.canceled:
	default:
		t.Error("the job was left running")
	}
}

func TestLogsAndCancelReportTheFinalJob(t *testing.T) {
	(&scripted{result: api.JobInfo{Status: api.StatusFailed}, output: []api.OutputEvent{outputPiece(1, api.Stdout, "live")}}).start(t)
	runCLI(t.Context(), "", "job", "logs", "j").expect(t, 0, "kept\xff")
	runCLI(t.Context(), "", "job", "logs", "j", "-f").expect(t, 0, "live")
	runCLI(t.Context(), "", "job", "cancel", "j").expect(t, 0, "failed\n", "ended before")
	(&scripted{result: api.JobInfo{Status: api.StatusRunning}}).start(t)
	runCLI(t.Context(), "", "job", "logs", "j").expect(t, 125, "", "--follow")
}

func TestListReadsPastAnEmptyPageUpToItsLimit(t *testing.T) {
	(&scripted{}).start(t)
	for limit, want := range map[string]int{"1": 1, "5": 2} {
		if got := runCLI(t.Context(), "", "job", "list", "--json", "-n", limit); strings.Count(got.stdout, "\n") != want {
			t.Errorf("with a limit of %s: %+v, want %d jobs", limit, got, want)
		}
	}
}

func TestTablesEscapeControlCharacters(t *testing.T) {
	const text, escaped = "é\x1b[2J\t\n\u009b\u202e", `é\x1b[2J\t\n\u009b\u202e`
	(&scripted{result: api.JobInfo{Status: api.StatusFailed, Name: text, Labels: map[string]string{text: text}}}).start(t)
	for line, want := range map[string]int{"job list": 1, "job get j": 3} {
		if got := runCLI(t.Context(), "", strings.Fields(line)...); strings.Count(got.stdout, escaped) != want {
			t.Errorf("%s printed %q", line, got.stdout)
		}
	}
}
