//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

func sample(task, code string) string {
	return fmt.Sprintf(`"labels": {"task": %q}, "code": %q, "cases": [{"name": "only", "expected": "1", "limits": {"timeout_s": 60, "memory_mb": 64}}]`, task, code)
}

func (d *batchDesk) verdicts(text string) string {
	var got []string
	for line := range strings.Lines(text) {
		var job api.Job
		testenv.Must(d.t, json.Unmarshal([]byte(line), &job))
		got = append(got, fmt.Sprintf("%d:%s", job.Line, job.Verdict))
	}
	return strings.Join(got, " ")
}

func TestABatchIsScoredFilteredAndPartlyRunAgain(t *testing.T) {
	d := newBatchDesk(t, sample("a", "print(1)"), sample("a", "print(2)"), sample("b", "x = b'x' * (99 << 20); print(1)"), sample("b", "1/0"))
	ran := d.ends(d.cli("batch run in -o out --name first-try --by label:task -k 1,2,3 --language python --timeout 70"), 0,
		"as judged: 1 accepted, 1 wrong_answer, 1 runtime_error, 1 memory_limit", "pass@1: 0.2500", "pass@2: 0.5000", "pass@3: needs 3")
	id := regexp.MustCompile(`batch (\w+)`).FindStringSubmatch(ran.stderr)[1]
	prints := func(args string, parts ...string) {
		t.Helper()
		got := d.ends(d.cli(args), 0).stdout
		for _, part := range parts {
			if !strings.Contains(got, part) {
				t.Errorf("%s printed no %q, but:\n%s", args, part, got)
			}
		}
	}
	prints("batch get "+id, "first-try")
	prints("batch summary out --by label:task -k 2", "1 accepted, 1 wrong_answer", "2 problems", "pass@2: 0.5000")

	for flags, want := range map[string]string{
		"--verdict wrong_answer,runtime_error": "2:wrong_answer 4:runtime_error",
		"--status failed --label task=a":       "2:wrong_answer",
		"--label other --no-wait":              "",
	} {
		if got := d.verdicts(d.ends(d.cli("batch results "+id+" "+flags), 0).stdout); got != want {
			t.Errorf("%s gave %q", flags, got)
		}
	}
	d.ends(d.cli("batch results "+id+" --verdict wrong"), 125, "wrong_answer")
	// The filter reads on through pages that it leaves empty.
	last := client.ResultOptions{Limit: 1, NoWait: true, ByLine: true, Filter: api.ResultFilter{Verdicts: []api.Verdict{api.VerdictRuntimeError}}}
	var crashed []string
	for job, err := range d.BatchResults(t.Context(), id, last) {
		testenv.Must(t, err)
		crashed = append(crashed, job.ID)
	}
	if len(crashed) != 1 {
		t.Fatalf("got %v", crashed)
	}
	prints("job get "+crashed[0], "0 of 1", "number 1 (only): runtime_error", "ZeroDivisionError")

	const rerun = "batch rerun in out -o again --verdict memory_limit --memory-mb 512"
	d.ends(d.cli(rerun), 0, "1 row")
	d.ends(d.cli(rerun), 0, "resuming")
	if got := d.verdicts(d.read("again")); got != "3:accepted" {
		t.Errorf("the rerun gave %s", got)
	}
	prints("batch summary out again --by label:task --json", `"pass_at":{"1":0.5}`, `"rows":4`)
	d.ends(d.cli("batch rerun in out -o out --lines 1"), 125, "another file")
	d.ends(d.cli("batch rerun in out -o other --lines 9"), 125, "no result for line 9")
	d.ends(d.cli("batch rerun in out -o other --lines 1 -e A=1"), 125, "differ from those of the run")

	d.write("lost", strings.Replace(d.read("out"), `"output_lost":false`, `"output_lost":true`, 1))
	if got := d.ends(d.cli("batch summary lost"), 1).stdout; strings.Contains(got, "pass@") || !strings.Contains(got, "no score") {
		t.Errorf("it printed %s", got)
	}
	d.write("shard", d.file(sample("c", "print(1)")))
	d.ends(d.cli("batch run shard -o more"), 0)
	prints("batch summary out more --by label:task", "5 rows", "3 problems")
	d.write("again", "")
	d.ends(d.cli("batch summary out again"), 1, "again lacks some rows")
	d.ends(d.cli("batch summary in"), 125, "not a job's result")
}

func TestABatchKeepsTheArgumentsOfACallAsTheyAreWritten(t *testing.T) {
	long := "[" + strings.Repeat("0,", 200_000) + "0]"
	d := newBatchDesk(t,
		`"code": "f = lambda *a: repr(a)", "call": "f", "cases": [{"args": [2.0, 12345678901234567891, {"b": 1, "a": 2}], "returns": "(2.0, 12345678901234567891, {'b': 1, 'a': 2})"}]`,
		`"code": "f = lambda a: a", "call": "f", "cases": [{"args": [`+long+`], "returns": `+long+`}]`)
	d.ends(d.cli("batch run in -o out"), 0, "as judged: 2 accepted")
}

func TestRunJudgesAProgramFromFiles(t *testing.T) {
	d := newBatchDesk(t)
	testenv.Must(t, os.Mkdir(filepath.Join(d.folder, "data"), 0o700))
	for name, content := range map[string]string{
		"data/1.in": "1", "data/1.ans": "\ufeff2\r\n", "data/2.in": "2", "data/2.out": "5", "twice.py": "def f(n): return 2 * n\nif __name__ == '__main__': print(f(int(input())))",
		"check.sh": ". ./lib.sh", "lib.sh": "exit 0", "calls.json": "\ufeff[{\"args\": [2], \"returns\": 4}]", "gap.jsonl": `{"expected": null}`,
	} {
		d.write(name, content)
	}
	const run = "run --code twice.py "
	d.ends(d.cli(run+"--cases data"), 1, "wrong_answer, 1 of 2 passed, score 0.5", "number 2 (2): wrong_answer", `expected "5", got "4"`)
	d.ends(d.cli(run+"--cases data --checker check.sh --checker-file lib.sh"), 0, "accepted, 2 of 2")
	d.ends(d.cli("run --code lib.sh"), 0)
	d.ends(d.cli(run+"--cases calls.json --call f"), 0, "accepted, 1 of 1")
	d.ends(d.cli(run+"--cases gap.jsonl"), 125, "line 1: expected is null")
	d.ends(d.cli(run+"--cases data --checker check.sh --compare json"), 125, "the checker decides")
	d.write("data/3.in", "3")
	d.ends(d.cli(run+"--cases data"), 125, "3.in has no 3.ans")
}

func TestGVisorJudgesToo(t *testing.T) {
	s := shared(t)
	job := python("print(input(), open('f').read(), flush=True)")
	job.Template = "gvisor"
	job.Cases = []api.Case{{Stdin: "a\n", Expected: new("a b\n"), Files: map[string]api.File{"f": {Text: new("b")}}}}
	job.Interactor = &api.JudgeProgram{Language: "bash", Code: new(`cat "$1"; cat > "$2"`)}
	job.Checker = &api.JudgeProgram{Language: "bash", Code: new(`cmp "$2" "$3"`)}
	if got := s.run(t, job); got.Verdict != api.VerdictAccepted {
		t.Errorf("got %s, %v and %+v", got.Status, got.Error, got.Report)
	}
}
