//go:build linux

package e2e

import (
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

// The language "script" builds by running its code, which must leave ./program.
func init() {
	shareTemplates(`templates:
  builder:
    languages:
      script: {file: build.sh, build: [bash, "{file}", "{memory_mb}"], run: [bash, program, "{memory_mb}"], env: {FROM: language}}
    max_limits: {timeout_s: 60}
    pool: {min: 0}
  brief:
    max_limits: {timeout_s: 0.2}
    pool: {min: 0}
`)
}

func built(script string) api.JobRequest {
	return api.JobRequest{Template: "builder", Language: "script", Code: &script}
}

func expecting(stdin, expected string) api.Case { return api.Case{Stdin: stdin, Expected: &expected} }

// verdicts sums up a job's cases as "status:passed".
func verdicts(job *api.Job) string {
	var each []string
	for _, c := range job.Cases {
		each = append(each, fmt.Sprintf("%s:%v", c.Status, c.Passed))
	}
	return strings.Join(each, " ")
}

func expectCases(t *testing.T, job *api.Job, status api.Status, passed int, want string) {
	t.Helper()
	if job.Status != status || verdicts(job) != want || job.Passed == nil || *job.Passed != (status == api.StatusSucceeded) || *job.CasesPassed != passed {
		t.Errorf("got %s with %q; want %s with %q and %d passed\n%v %+v", job.Status, verdicts(job), status, want, passed, job.Error, job.Build)
	}
}

func TestBuildHasItsOwnLimitsAndItsOwnPartOfTheResult(t *testing.T) {
	request := built(`echo "built in $1 from $FROM"; python3 -c 'b"x" * (100 << 20)' || exit; sleep 300 &
		echo 'echo "ran in $1"; cat; pgrep -c sleep; true' > program`)
	request.Stdin, request.Limits.MemoryMB, request.BuildLimits.MemoryMB = "input\n", 32, 300
	s := shared(t)
	job := s.run(t, request)
	expect(t, job, api.StatusSucceeded, "ran in 32\ninput\n0\n")
	if b := job.Build; b == nil || b.Status != api.StatusSucceeded || b.Stdout != "built in 300 from language\n" || b.PeakMemoryBytes < 100<<20 || job.PeakMemoryBytes > 32<<20 {
		t.Fatalf("build %+v, and a peak of %d", b, job.PeakMemoryBytes)
	}
	if again := s.wait(t, job.ID); !reflect.DeepEqual(again, job) {
		t.Errorf("the ledger has %+v, but the waiter got %+v", again, job)
	}
}

func TestAnyFailedBuildIsAFailedJob(t *testing.T) {
	for script, want := range map[string]api.Status{
		"echo broken >&2; exit 2":         api.StatusFailed,
		"sleep 60":                        api.StatusTimedOut,
		`python3 -c 'b"x" * (200 << 20)'`: api.StatusOutOfMemory,
	} {
		request := built("echo 'echo ran' > program; " + script)
		request.Cases, request.BuildLimits.MemoryMB = []api.Case{{}}, 64
		if want == api.StatusTimedOut {
			request.BuildLimits.TimeoutS = 0.1
		}
		job := shared(t).run(t, request)
		expectCases(t, job, api.StatusFailed, 0, "")
		if job.Cases == nil || job.Outputs == nil || job.Build == nil || job.Build.Status != want || *job.ExitCode != job.Build.ExitCode || want == api.StatusFailed && job.Build.Stderr != "broken\n" {
			t.Errorf("%s: build %+v", script, job.Build)
		}
	}
}

func TestNothingThatABuildDoesLooksLikeOurFailure(t *testing.T) {
	full := built("echo 'echo ok > new && cat new' > program; cat /dev/zero > ballast; while touch $RANDOM$RANDOM; do :; done; true")
	full.Limits.DiskMB, full.BuildLimits.DiskMB = 8, 8
	expect(t, shared(t).run(t, full), api.StatusSucceeded, "ok\n")

	job := shared(t).run(t, built("cd /; rm -r /work /etc/passwd"))
	if job.Status != api.StatusFailed || *job.ExitCode != 126 || !strings.Contains(job.Stderr, "/work") {
		t.Errorf("got %+v", job)
	}
}

func TestCasesShareOneBuildAndNothingElse(t *testing.T) {
	request := built(`echo $RANDOM$RANDOM > id; rm /usr/bin/yes; cat > program <<-'END'
		cat id; ls /usr/bin/yes /tmp/left /dev/shm/left 2>/dev/null; pgrep sleep
		touch /tmp/left /dev/shm/left /usr/bin/yes; echo changed > id; rm program; setsid sleep 300 &
	END`)
	request.Cases = make([]api.Case, 5)
	job := shared(t).run(t, request)
	expectCases(t, job, api.StatusSucceeded, 5, strings.TrimSpace(strings.Repeat("succeeded:true ", 5)))
	for _, c := range job.Cases {
		if c.Stdout != job.Cases[0].Stdout || strings.Trim(c.Stdout, "0123456789") != "\n" {
			t.Errorf("a case saw %q, and the first %q", c.Stdout, job.Cases[0].Stdout)
		}
	}
	expect(t, shared(t).run(t, api.JobRequest{Template: "builder", Shell: new("ls /work /usr/bin/yes")}), api.StatusSucceeded, "/usr/bin/yes\n\n/work:\n")
}

func TestEachCaseHasItsOwnInputLimitsAndVerdict(t *testing.T) {
	request := python("exec(input())")
	request.Cases = []api.Case{
		expecting("print('3  ')", "3"),
		expecting("print(4)", "3"),
		expecting("print(3); exit(7)", "3"),
		{Stdin: "while True: pass", Limits: api.Limits{TimeoutS: 0.1}},
		{Stdin: "b'x' * (200 << 20)", Limits: api.Limits{MemoryMB: 64}},
		{Stdin: "open('f', 'wb').write(bytes(20 << 20))", Limits: api.Limits{DiskMB: 8}},
		{Name: "roomy", Stdin: "b'x' * (200 << 20); open('f', 'wb').write(bytes(20 << 20))"},
		{Stdin: "print('x' * 100000)", Expected: new(strings.Repeat("x", 100000)), Limits: api.Limits{OutputBytes: 10}},
	}
	s := shared(t)
	job := s.run(t, request)
	expectCases(t, job, api.StatusFailed, 3,
		"succeeded:true succeeded:false failed:false timed_out:false out_of_memory:false failed:false succeeded:true succeeded:true")
	if c := job.Cases; len(c) != 8 || c[1].Stdout != "4\n" || c[2].ExitCode != 7 || c[6].Name != "roomy" || c[7].Stdout != "xxxxxxxxxx" || !c[7].StdoutTruncated {
		t.Errorf("got %+v", c)
	}
	if again := s.wait(t, job.ID); !reflect.DeepEqual(again, job) {
		t.Errorf("the ledger has %+v, but the waiter got %+v", again, job)
	}

	request.StopOnFailure = true
	expectCases(t, s.run(t, request), api.StatusFailed, 1, "succeeded:true succeeded:false")
}

func TestCompareModes(t *testing.T) {
	request := api.JobRequest{Argv: []string{"cat"}, Cases: []api.Case{expecting("1.0\n", "1.0"), expecting("1.0000001", "1"), expecting("1.05", "1")}}
	s := shared(t)
	expectCases(t, s.run(t, request), api.StatusFailed, 1, "succeeded:true succeeded:false succeeded:false")
	request.Compare = api.CompareExact
	expectCases(t, s.run(t, request), api.StatusFailed, 0, "succeeded:false succeeded:false succeeded:false")
	request.Compare = api.CompareFloat
	expectCases(t, s.run(t, request), api.StatusFailed, 2, "succeeded:true succeeded:true succeeded:false")
	request.Compare, request.Tolerance = "", new(0.1)
	expectCases(t, s.run(t, request), api.StatusSucceeded, 3, "succeeded:true succeeded:true succeeded:true")
}

func TestExpectedOutputNeverEntersTheCell(t *testing.T) {
	request := shell(`grep -rlsE 'need[l]e-[0-9]' /work /tmp /dev/shm /etc /var /root /.sandq /proc/[0-9]*/{environ,cmdline}; true`)
	request.Files = map[string]api.File{"control": {Text: new("needle-1")}}
	request.Cases = []api.Case{expecting("", "needle-2"), expecting("", strings.Repeat("needle-3", 20000))}
	job := shared(t).run(t, request)
	expectCases(t, job, api.StatusFailed, 0, "succeeded:false succeeded:false")
	for _, c := range job.Cases {
		if c.Stdout != "/work/control\n" {
			t.Errorf("the program found %q", c.Stdout)
		}
	}
}

func TestCasesTogetherStayWithinTheCeilingsOfTimeAndOutput(t *testing.T) {
	s := shared(t)
	job := s.run(t, api.JobRequest{Template: "brief", Argv: []string{"sleep", "60"}, Cases: make([]api.Case, 50)})
	expectCases(t, job, api.StatusFailed, 0, "timed_out:false")

	job = s.run(t, api.JobRequest{Shell: new("yes | head -c 1000000; yes | head -c 1000000 >&2"), Cases: make([]api.Case, 12)})
	kept := 0
	for _, c := range job.Cases {
		kept += len(c.Stdout) + len(c.Stderr)
		if !c.StdoutTruncated || c.Stdout == "" {
			t.Errorf("a case kept %d bytes, truncated: %v", len(c.Stdout), c.StdoutTruncated)
		}
	}
	if job.Status != api.StatusSucceeded || len(job.Cases) != 12 || kept > api.MaxCasesOutput {
		t.Errorf("got %s with %d cases and %d bytes", job.Status, len(job.Cases), kept)
	}
}

func TestCancelEndsAJobBetweenOrInsideItsSteps(t *testing.T) {
	s := shared(t)
	for _, request := range []api.JobRequest{built("sleep 50"), {Argv: []string{"sleep", "0.05"}, Cases: make([]api.Case, api.MaxCases)}} {
		job := decode[api.Job](t, s.call(t, "POST /v1/jobs/"+s.start(t, request)+"/cancel?wait=60s", ""))
		if job.Status != api.StatusCanceled || job.Passed != nil {
			t.Errorf("got %+v", job)
		}
	}
}

func TestBadStepsAreRefusedByField(t *testing.T) {
	for body, field := range map[string]string{
		`{"argv":["true"],"cases":[]}`:                                   "cases",
		`{"argv":["true"],"compare":"exact"}`:                            "cases",
		`{"argv":["true"],"cases":[{}],"stdin":"x"}`:                     "stdin",
		`{"argv":["true"],"cases":[{}],"compare":"fuzzy"}`:               "compare",
		`{"argv":["true"],"cases":[{}],"tolerance":-1}`:                  "tolerance",
		`{"argv":["true"],"cases":[{},{"expected":3}]}`:                  "cases[1].expected",
		`{"argv":["true"],"cases":[{},{"limits":{"timeout_s":999999}}]}`: "cases[1].limits.timeout_s",
		`{"code":"1","build_limits":{"memory_mb":999999}}`:               "build_limits.memory_mb",
		`{"argv":["true"],"build_limits":{"cpus":1}}`:                    "build_limits",
		`{"argv":["true"],"outputs":["a","../b"]}`:                       "outputs[1]",
		`{"argv":["true"],"outputs":["a["]}`:                             "outputs[0]",
	} {
		r := shared(t).call(t, "POST /v1/jobs", body)
		if r.status != 400 || !strings.Contains(string(r.body), `"field":"`+field+`"`) {
			t.Errorf("%s: got HTTP %d, %s", body, r.status, r.body)
		}
	}
}

// artifacts sums up a job's outputs as their mode and content, or the code of their error.
func artifacts(t *testing.T, s *stack, job *api.Job) map[string]string {
	t.Helper()
	got := map[string]string{}
	for path, file := range job.Outputs {
		if file.Error != nil {
			got[path] = string(file.Error.Code)
			continue
		}
		response := s.open(t, "GET /v1/blobs/"+file.Blob, nil)
		content, err := io.ReadAll(response.Body)
		testenv.Must(t, err)
		testenv.Must(t, response.Body.Close())
		got[path] = file.Mode + " " + string(content)
		if *file.Size != int64(len(content)) {
			t.Errorf("%s has %d bytes, but says %d", path, len(content), *file.Size)
		}
	}
	return got
}

func TestOutputsArriveAndEachFailureIsListed(t *testing.T) {
	request := shell(`mkdir -p out/deep/er out/closed folder; cd out
		printf 'a\0\377' > a.bin; printf same > .hidden; printf same > 'deep/er/ü *.txt'; : > empty; echo tmp > /tmp/x; chmod 755 a.bin
		ln -s a.bin link; ln -s nowhere dangling; ln -s loop loop; ln -s / top; ln -s /dev/zero zero; ln -s /proc/1/exe exe; touch secret; chmod 0 secret
		mkfifo pipe; truncate -s 2G huge; touch $'\xff' closed/in; chmod 0 closed; exit 3`)
	request.User, request.Outputs = "1000", []string{"out/**", "./out/a.bin", "/tmp/{x,y}", "missing", "*.none", "folder"}
	s := shared(t)
	job := s.run(t, request)
	want := map[string]string{
		"out/a.bin": "0755 a\x00\xff", "out/link": "0755 a\x00\xff", "out/.hidden": "0644 same", "out/deep/er/ü *.txt": "0644 same",
		"out/empty": "0644 ", "/tmp/x": "0644 tmp\n",
		"out/dangling": "file_not_found", "out/zero": "file_not_found", "out/exe": "file_not_found", "missing": "file_not_found", "*.none": "file_not_found",
		"out/loop": "file_unreadable", `"out/\xff"`: "file_unreadable", "out/pipe": "not_a_regular_file", "out/huge": "file_too_large",
		"out/closed": "permission_denied", "out/secret": "permission_denied", "folder": "is_a_directory",
	}
	if got := artifacts(t, s, job); job.Status != api.StatusFailed || !reflect.DeepEqual(got, want) {
		t.Errorf("got %s with\n%q\nwant\n%q", job.Status, got, want)
	}
	s.other.call(t, "GET /v1/blobs/"+job.Outputs["out/a.bin"].Blob, "").refusal(t, api.CodeBlobNotFound)
}

func TestOutputsAreCollectedAfterATimeoutAndUpToTheirLimit(t *testing.T) {
	s := shared(t)
	request := shell("sleep 60")
	request.Files, request.Outputs, request.Limits.TimeoutS = map[string]api.File{"log": {Text: new("so far")}}, []string{"log"}, 0.1
	if job := s.run(t, request); job.Status != api.StatusTimedOut || artifacts(t, s, job)["log"] != "0644 so far" {
		t.Errorf("got %+v", job)
	}

	request = shell("touch {1..1100}")
	request.Outputs = []string{"*"}
	job := s.run(t, request)
	if over := job.Outputs["*"].Error; len(job.Outputs) != api.MaxArtifacts+1 || over == nil || over.Details.Limit != api.MaxArtifacts {
		t.Errorf("got %s with %d outputs, and %v", job.Status, len(job.Outputs), over)
	}
}
