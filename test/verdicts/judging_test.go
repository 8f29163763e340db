//go:build linux

package verdicts

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
)

// judged is a job and what must be said of it.
type judged struct {
	name string
	job  api.JobRequest
	// verdict is accepted unless set.
	verdict api.Verdict
	// message is a part of the job's message, or of that of its first bad case, or else of its last case.
	message string
	// score is checked unless it is 0.
	score float64
	also  func(*testing.T, *api.Job)
}

func checkJudged(t *testing.T, table []judged) {
	t.Parallel()
	for _, row := range table {
		t.Run(row.name, func(t *testing.T) {
			t.Parallel()
			row.job.Template = template.Polyglot
			row.expect(t, run(t, row.job))
		})
	}
}

func (j judged) expect(t *testing.T, job *api.Job) {
	t.Helper()
	if j.verdict == "" {
		j.verdict = api.VerdictAccepted
	}
	message := job.Message
	if bad, _ := job.FirstBadCase(); bad != nil {
		message = bad.Message
	} else if len(job.Cases) > 0 {
		message = job.Cases[len(job.Cases)-1].Message
	}
	accepted := j.verdict == api.VerdictAccepted
	right := job.Verdict == j.verdict && strings.Contains(message, j.message) &&
		job.Passed != nil && *job.Passed == accepted && (job.Status == api.StatusSucceeded) == accepted &&
		(job.Score == nil) == (j.verdict == api.VerdictCheckerError) && (j.score == 0 || *job.Score == j.score)
	if !right {
		shown, _ := json.Marshal(job)
		t.Fatalf("want %s with the message %q and the score %v, got %.4000s", j.verdict, j.message, j.score, shown)
	}
	if j.also != nil {
		j.also(t, job)
	}
}

// pairs returns a case for each "input=expected".
func pairs(texts ...string) (cases []api.Case) {
	for _, text := range texts {
		input, expected, _ := strings.Cut(text, "=")
		cases = append(cases, api.Case{Stdin: input, Expected: &expected})
	}
	return cases
}

func textFiles(byPath map[string]string) map[string]api.File {
	files := map[string]api.File{}
	for path, text := range byPath {
		files[path] = api.File{Text: &text}
	}
	return files
}

func TestEachWayToFailHasItsVerdict(t *testing.T) {
	job := func(code string, cases ...string) api.JobRequest {
		return api.JobRequest{Code: &code, Cases: pairs(cases...)}
	}
	limited := func(request api.JobRequest, limits api.Limits) api.JobRequest {
		request.Limits = limits
		return request
	}
	const printsMuch = "print('x' * 5000)"
	much := "=" + strings.Repeat("x", 5000)
	keeps := func(want int) func(*testing.T, *api.Job) {
		return func(t *testing.T, job *api.Job) {
			if c := job.Cases[0]; len(c.Stdout) != want || c.StdoutTruncated != (want < 5001) {
				t.Errorf("it kept %d bytes, and truncated is %v", len(c.Stdout), c.StdoutTruncated)
			}
		}
	}
	checkJudged(t, []judged{
		{name: "the first bad case decides", job: job("print(10 // int(input()))", "1=10", "2=6", "0=0", "5=2"),
			verdict: api.VerdictWrongAnswer, message: `line 1: expected "6", got "5"`, score: 0.5,
			also: func(t *testing.T, job *api.Job) {
				if *job.CasesTotal != 4 || *job.CasesPassed != 2 || job.Cases[2].Verdict != api.VerdictRuntimeError {
					t.Errorf("got %d of %d, and %+v", *job.CasesPassed, *job.CasesTotal, job.Cases[2])
				}
			}},
		{name: "cases that did not run count", verdict: api.VerdictWrongAnswer, score: 0.25,
			job: api.JobRequest{Code: new("print(1)"), Cases: pairs("=1", "=2", "=1", "=1"), StopOnFailure: true}},
		{name: "time", job: limited(job("while True: pass", "="), api.Limits{CPUTimeS: 0.2}), verdict: api.VerdictTimeLimit},
		{name: "memory", job: limited(job("x = b'x' * (200 << 20)", "="), api.Limits{MemoryMB: 64}), verdict: api.VerdictMemoryLimit},
		{name: "a flood", job: job("while True: print('x' * 999)", "=x", "=x"), verdict: api.VerdictOutputLimit, message: "stdout"},
		{name: "a flood without an answer", job: api.JobRequest{Argv: []string{"yes"}, Cases: []api.Case{{}}}, verdict: api.VerdictOutputLimit},
		{name: "a flood on stderr", job: api.JobRequest{Shell: new("yes >&2"), Cases: pairs("=")}, verdict: api.VerdictOutputLimit, message: "stderr"},
		{name: "much on stderr", job: job("import sys; sys.stderr.write('x' * 5000000); print(1)", "=1")},
		{name: "a build", job: api.JobRequest{Language: "c", Code: new("int main( {"), Cases: pairs("=")}, verdict: api.VerdictBuildError},
		{name: "a passing case keeps little", job: job(printsMuch, much), also: keeps(api.PassedOutputBytes)},
		{name: "unless the job asks for more", job: limited(job(printsMuch, much), api.Limits{OutputBytes: 9999}), also: keeps(5001)},
		{name: "or nothing has checked it", job: api.JobRequest{Code: new(printsMuch), Cases: []api.Case{{}}}, also: keeps(5001)},
		{name: "a failing case keeps all", job: job(printsMuch, "=y"), verdict: api.VerdictWrongAnswer, also: keeps(5001)},
		{name: "tokens in any case", job: api.JobRequest{Code: new("print(' Yes\\n\\n1')"), Cases: pairs("=YES 1"), Compare: api.CompareTokens, IgnoreCase: true}},
		{name: "json", job: api.JobRequest{Code: new(`print('{"b": [2.0], "a": null}')`), Cases: pairs(`={"a":null,"b":[2]}`), Compare: api.CompareJSON}},
	})
}

func TestACaseAddsArgumentsVariablesAndFiles(t *testing.T) {
	own := func(word string) api.Case {
		return api.Case{Argv: []string{word + " -x"}, Env: map[string]string{"V": word}, Files: textFiles(map[string]string{"d/f": word}),
			Expected: new(word + " -x " + word + " " + word)}
	}
	job := func(language, code string) api.JobRequest {
		return api.JobRequest{Language: language, Code: &code, Cases: []api.Case{own("a"), own("b")}, Compare: api.CompareTokens,
			Env: map[string]string{"V": "job"}, Files: textFiles(map[string]string{"d/f": "job"})}
	}
	const script = `echo "$1" $V; cat d/f`
	checkJudged(t, []judged{
		{name: "python", job: job("python", "import os, sys; print(sys.argv[1], os.environ['V'], open('d/f').read())")},
		{name: "bash", job: job("bash", script)},
		{name: "shell", job: api.JobRequest{Shell: new(script), Cases: []api.Case{own("a")}, Compare: api.CompareTokens}},
		{name: "javascript", job: job("javascript", "console.log(process.argv[2], process.env.V, require('fs').readFileSync('d/f', 'utf8'))")},
		{name: "java", job: job("java", `public class Main { public static void main(String[] a) throws Exception {
System.out.println(a[0] + " " + System.getenv("V") + " " + java.nio.file.Files.readString(java.nio.file.Path.of("d/f"))); } }`)},
		{name: "rust", job: job("rust", `fn main() { let v = std::env::var("V").unwrap(); let _: u8 = 1u32.try_into().unwrap();
println!("{} {v} {}", std::env::args().nth(1).unwrap(), std::fs::read_to_string("d/f").unwrap()); }`)},
		{name: "no other case sees them", job: api.JobRequest{Code: new("import os; print(os.path.exists('f'))"), User: "1000",
			Cases: []api.Case{{Files: textFiles(map[string]string{"f": ""}), Expected: new("True")}, {Expected: new("False")}}}},
		{name: "a module of the case's own", job: api.JobRequest{Code: new("import heapq; print(heapq.MINE)"),
			Cases: []api.Case{{Files: textFiles(map[string]string{"heapq.py": "MINE = 7"}), Expected: new("7")}}}},
	})
}

func TestAJobAddsBuildFlags(t *testing.T) {
	job := func(language, code string, flags ...string) api.JobRequest {
		return api.JobRequest{Language: language, Code: &code, BuildFlags: flags, Cases: pairs("=a *")}
	}
	checkJudged(t, []judged{
		{name: "c", job: job("c", "int puts(const char *); int main() { puts(WORD); }", `-DWORD="a *"`)},
		{name: "go", job: job("go", "package main\nimport \"os\"\nvar word string\nfunc main() { os.Stdout.WriteString(word) }", "-ldflags", "-X 'main.word=a *'")},
		{name: "java", job: job("java", "class Main { public static void main(String[] a) { java.util.List l = null; } }", "-Xlint:all", "-Werror"),
			verdict: api.VerdictBuildError},
	})
}
