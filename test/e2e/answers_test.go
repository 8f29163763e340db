//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

func init() {
	shareTemplates(`
templates:
  short-output:
    languages:
      cpp: {file: main.sh, build: [bash, "{file}"], run: [bash, built]}
    limits: {output_bytes: 1000}
    max_limits: {output_bytes: 100000}
    pool: {min: 0}
  any-import: {images: ["sandq.local/*"], pool: {min: 0}}
  missing-import: {image: sandq.local/never-imported, pool: {min: 0}}`)
}

func TestAToleranceDoesNotPassAWrongInteger(t *testing.T) {
	s := shared(t)
	for tolerance, pair := range map[float64][2]string{1e-6: {"1000000006", "1000000007"}, 0: {"1000000000000000001", "1000000000000000000"}} {
		job := s.run(t, api.JobRequest{Argv: []string{"cat"}, Tolerance: &tolerance, Cases: []api.Case{
			{Stdin: pair[0], Expected: &pair[1]}, {Stdin: pair[1] + ".0", Expected: &pair[1]},
		}})
		if len(job.Cases) != 2 || job.Cases[0].Passed || !job.Cases[1].Passed {
			t.Errorf("%v with the tolerance %v: got %+v", pair, tolerance, job.Cases)
		}
	}
}

func TestAMissingAnswerIsRefusedWithItsLineAndField(t *testing.T) {
	for _, c := range []struct{ cases, field string }{
		{`[{"expected": "1"}, {"stdin": "2", "expected": null}]`, "cases[1].expected"},
		{`[{"expected_blob": null}]`, "cases[0].expected_blob"},
		{`[{"expected_blob": ""}]`, "cases[0].expected_blob"},
		{`[{"expected": null, "expected_blob": null}]`, "cases[0].expected"},
		{`[{"expected": "1"}, null]`, "cases[1]"},
		{`[]`, "cases"},
	} {
		t.Run(c.cases, func(t *testing.T) {
			row := `"argv": ["true"], "cases": ` + c.cases
			d := newBatchDesk(t, randomRow, row)
			if e := d.call(t, "POST /v1/jobs", "{"+row+"}").refusal(t, api.CodeInvalidRequest); e.Details.Field != c.field {
				t.Errorf("a job was refused at %q: %v", e.Details.Field, &e)
			}
			checked := decode[api.BatchProblems](t, d.call(t, "POST /v1/batches/check", `{"rows": [{"line": 7, "job": {`+row+`}}]}`))
			if found := checked.Problems; len(found) != 1 || found[0].Line != 7 || found[0].Error.Details.Field != c.field {
				t.Errorf("a row has the problems %+v", found)
			}
			d.ends(d.cli("batch run in -o out"), 125, "line 2, field "+c.field+": ", "nothing was queued")
		})
	}
}

// Typed clients write null for every field that is not set. Such a job claims no pass.
func TestNullForCasesIsAJobWithoutCases(t *testing.T) {
	job := decode[api.Job](t, shared(t).call(t, "POST /v1/jobs?wait=5m", `{"argv": ["true"], "cases": null}`))
	if job.Status != api.StatusSucceeded || job.Passed != nil {
		t.Errorf("got %+v", job)
	}
}

func TestNaNForAnAnswerIsRefusedByName(t *testing.T) {
	d := newBatchDesk(t, randomRow, `"argv": ["true"], "cases": [{"stdin": "1", "expected": NaN}]`, `"argv": ["true"], "cases": NaN`)
	d.ends(d.cli("batch run in -o out"), 125, "line 2, field cases[0].expected: cases[0].expected is NaN", "line 3, field cases: cases is NaN")
}

func TestACaseMayHaveNoAnswerOrNullBesideOne(t *testing.T) {
	s := shared(t)
	blob, err := s.UploadBlob(t.Context(), strings.NewReader("a"), 1)
	testenv.Must(t, err)
	job := decode[api.Job](t, s.call(t, "POST /v1/jobs?wait=5m", `{"argv": ["cat"], "cases": [
		{"stdin": "a"}, {"stdin": null, "expected": ""}, {"stdin": "a", "expected": ""},
		{"stdin": "a", "expected": "a", "expected_blob": null}, {"stdin": "b", "expected": "a", "expected_blob": ""},
		{"stdin": "a", "expected": null, "expected_blob": "`+blob.Digest+`"}, {"stdin": "b", "expected": null, "expected_blob": "`+blob.Digest+`"}]}`))
	var passed []bool
	for _, c := range job.Cases {
		passed = append(passed, c.Passed)
	}
	if got, want := fmt.Sprint(passed), "[true true false true false true false]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestRunCodeReturnsAllOutputOrIsNoSuccess(t *testing.T) {
	s := shared(t)
	var lines strings.Builder
	for i := range 200000 {
		fmt.Fprintln(&lines, i)
	}
	got := *decode[fusionReply](t, s.runCode(t, "/run_code?start_within_s=90", `{"code": "for i in range(200000): print(i)", "run_timeout": 90}`))
	if want := fmt.Sprintf("Success <nil> [Finished 0 %q]", &lines); got.summary() != want {
		t.Errorf("got %.60s, which has %d bytes and not %d", got.summary(), len(got.summary()), len(want))
	}

	// Each result is written as its code and the lengths of its two streams.
	for _, c := range []struct{ fields, want, message string }{
		{`"language": "bash", "code": "yes | head -c 100000; yes | head -c 100000 >&2"`, "Success 0:100000:100000", ""},
		{`"language": "bash", "code": "yes | head -c 100001"`, "Failed 153:100000:0", "100000 bytes"},
		{`"language": "bash", "code": "yes | head -c 100001 >&2; exit 3"`, "Failed 3:0:100000", "100000 bytes"},
		{`"language": "bash", "code": "yes | head -c 100001 >&2"`, "Failed 153:0:100000", "100000 bytes"},
		{`"language": "cpp", "code": "yes | head -c 100000 >&2; touch built"`, "Success 0:0:100000 0:0:0", ""},
		{`"language": "cpp", "code": "yes | head -c 100001 >&2; touch built"`, "Failed 0:0:100000 0:0:0", "the build"},
		{`"language": "bash", "code": "truncate -s 33M big", "fetch_files": ["big"]`, "Failed 0:0:0", "big"},
	} {
		reply := *decode[fusionReply](t, s.runCode(t, "/short-output/run_code?start_within_s=90", `{"run_timeout": 90, "compile_timeout": 60, `+c.fields+`}`))
		got := fmt.Sprint(reply["status"])
		for _, key := range []string{"compile_result", "run_result"} {
			if result, ran := reply[key].(map[string]any); ran {
				got += fmt.Sprintf(" %v:%d:%d", result["return_code"], len(fmt.Sprint(result["stdout"])), len(fmt.Sprint(result["stderr"])))
			}
		}
		if message := fmt.Sprint(reply["message"]); got != c.want || !strings.Contains(message, c.message) {
			t.Errorf("%s: got %s and the message %q, want %s", c.fields, got, message, c.want)
		}
	}
}

// loseOutput changes a reply as a power failure of NATS does.
func loseOutput(reply *http.Response) error {
	body, err := io.ReadAll(reply.Body)
	body = bytes.ReplaceAll(body, []byte(`"output_lost":false`), []byte(`"output_lost": true`))
	reply.Body = io.NopCloser(bytes.NewReader(body))
	return err
}

func TestTheHumanEvalExampleScoresNoSampleWithoutItsOutput(t *testing.T) {
	d := newBatchDesk(t)
	d.write("problems", `{"task_id": "neg", "prompt": "def neg(a):\n", "entry_point": "neg", "test": "def check(f):\n    assert f(2) == -2"}`)
	d.write("samples", `{"task_id": "neg", "completion": "    return -a"}`)
	script, err := filepath.Abs("../../examples/humaneval/score.py")
	testenv.Must(t, err)
	score := func(args string) *exec.Cmd {
		cmd := exec.Command("python3", append([]string{script}, strings.Fields("problems samples -k 1 --timeout 60 --env MARK="+d.mark+" "+args)...)...)
		cmd.Dir, cmd.Env = d.folder, d.cli("").Env
		cmd.Env = append(cmd.Env, "PATH="+testDir+":"+os.Getenv("PATH"))
		return cmd
	}
	if got := d.ends(d.through(score("--retries 1"), loseOutput), 1, "0 of 1 rows have a verdict", "--fresh", "no score").stdout; got != "" {
		t.Errorf("it printed %s", got)
	}
}

func TestARowWithoutItsImageStopsNoOtherRow(t *testing.T) {
	const run = `"argv": ["true"], `
	d := newBatchDesk(t, randomRow,
		run+`"template": "any-import", "image": "sandq.local/never-imported"`,
		run+`"template": "missing-import"`,
		run+`"stdin_blob": "`+api.Digest([]byte("never uploaded"))+`"`,
		run+`"snapshot": "never-taken"`,
		run+`"template": "never-defined"`,
		randomRow)
	newest := func() string { return string(d.call(t, "GET /v1/batches?limit=1", "").body) }
	before := newest()
	faults := []string{"line 2, field image", "line 3, field ", "line 4, field stdin_blob", "line 5, field snapshot", "line 6, field template"}
	d.ends(d.cli("batch run in -o out"), 125, append(faults, "5 bad rows among 7, so nothing was queued")...)
	if after := newest(); after != before {
		t.Errorf("a refused file left the batch %s", after)
	}
	d.ends(d.cli("batch run in -o out --skip-invalid"), 3, faults...)
	d.results(d.read("out"), "1:succeeded", "7:succeeded")
}

// Only the first use of this template shows that it has no image, and a check is no use.
func TestSkipInvalidSkipsARowThatIsRefusedAfterTheCheck(t *testing.T) {
	const broken = `"argv": ["true"], "template": "missing-tarball"`
	d := newBatchDesk(t, randomRow, broken, broken, randomRow)
	d.write("image.tar", "")
	tarball := filepath.Join(d.folder, "image.tar")
	d.stack = private(t, fmt.Sprintf("templates: {missing-tarball: {image: {tarball: %q}, pool: {min: 0}}}", tarball))
	testenv.Must(t, os.Remove(tarball))
	d.ends(d.cli("batch run in -o out --skip-invalid"), 3, "line 2, field template", "line 3, field template")
	d.results(d.read("out"), "1:succeeded", "4:succeeded")
	d.expectStarts(2)
}
