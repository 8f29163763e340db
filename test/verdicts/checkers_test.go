//go:build linux

package verdicts

import (
	"strings"
	"sync"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/testenv"
)

// anyOrder is a testlib checker that takes the answer's words in any order.
const anyOrder = `import sys
given, output, answer = (open(path).read().split() for path in sys.argv[1:])
same = sorted(output) == sorted(answer)
print("the same words" if same else "other words", "for", *given, file=sys.stderr)
sys.exit(0 if same else 1)`

func TestCheckers(t *testing.T) {
	checked := func(code string, checker api.JudgeProgram) api.JobRequest {
		return api.JobRequest{Code: &code, Checker: &checker, Cases: pairs("first=1 2 3", "second=3 1 2")}
	}
	by := func(language, code string) api.JobRequest {
		return checked("print(1)", api.JudgeProgram{Language: language, Code: &code})
	}
	kattis := func(script string, maxScore float64) api.JobRequest {
		return checked("print(1, 2, 3)", api.JudgeProgram{Language: "bash", Code: &script, Protocol: api.ProtocolKattis, Argv: []string{"flag"}, MaxScore: maxScore})
	}
	const broken = api.VerdictCheckerError
	checkJudged(t, []judged{
		{name: "another order", job: checked("print(3, 2, 1)", api.JudgeProgram{Code: new(anyOrder)}), message: "the same words for second", score: 1},
		{name: "a wrong answer", job: checked("print(3, 2)", api.JudgeProgram{Code: new(anyOrder)}), verdict: api.VerdictWrongAnswer, message: "other words for first"},
		{name: "a program that crashes is not checked", job: checked("print(1, 2, 3); 1/0", api.JudgeProgram{Code: new(anyOrder)}), verdict: api.VerdictRuntimeError},
		{name: "the whole output", job: api.JobRequest{Code: new("print('x' * 3000000)"), Cases: []api.Case{{}}, Limits: api.Limits{OutputBytes: 10},
			Checker: &api.JudgeProgram{Language: "bash", Code: new(`[ "$(wc -c < "$2")" = 3000001 ]`)}}},
		{name: "a wrong format", job: by("bash", "exit 2"), verdict: api.VerdictWrongAnswer},
		{name: "points", job: by("bash", "echo points 0.25 a quarter >&2; exit 7"), verdict: api.VerdictWrongAnswer, message: "a quarter", score: 0.25},
		{name: "all the points", job: by("bash", "echo points 1 >&2; exit 7"), score: 1},
		{name: "no part is correct", job: by("bash", "echo 'partially correct (0) sorry' >&2"), verdict: api.VerdictWrongAnswer, also: noneScores},
		{name: "a thread crashes", job: by("python", "import threading; threading.Thread(target=lambda: 1/0).start()"), verdict: broken, message: "ZeroDivisionError"},
		{name: "too many points", job: by("bash", "echo points 50 >&2; exit 7"), verdict: broken, message: "checker.max_score"},
		{name: "kattis accepts", job: kattis(`[ "$(cat) $(wc -w < "$2") $4" = "1 2 3 3 flag" ] && cp "$1" "$3judgemessage.txt" && exit 42`, 0), message: "second", score: 1},
		{name: "kattis rejects", job: kattis(`echo no > "$3/judgemessage.txt"; exit 43`, 0), verdict: api.VerdictWrongAnswer, message: "no"},
		{name: "kattis scores", job: kattis(`echo 30 > "$3/score.txt"; exit 42`, 40), score: 0.75},
		{name: "kattis takes no exit 0", job: kattis("exit 0", 0), verdict: broken, message: "42"},
		{name: "it gives up", job: by("bash", "echo FAIL bad answer >&2; exit 3"), verdict: broken, message: "FAIL bad answer"},
		{name: "it is killed", job: by("c", "int main() { *(volatile int *)0 = 1; }"), verdict: broken, message: "signal 11"},
		{name: "it does not build", job: by("c", "int main() { typo; }"), verdict: broken, message: "typo"},
		{name: "python crashes", job: by("python", "1/0"), verdict: broken, message: "ZeroDivisionError"},
		{name: "python does not parse", job: by("python", "def ("), verdict: broken, message: "SyntaxError"},
		{name: "javascript crashes", job: by("javascript", "null.x"), verdict: broken, message: "TypeError"},
		{name: "go crashes", job: by("go", "package main\nfunc main() { panic(`oops`) }"), verdict: broken, message: "oops"},
		{name: "java crashes", job: by("java", "class Check { public static void main(String[] a) { a[9].length(); } }"), verdict: broken, message: "Index 9"},
		{name: "it hangs", verdict: broken, message: "time limit",
			job: checked("print(1)", api.JudgeProgram{Language: "bash", Code: new("sleep 600"), Limits: api.Limits{TimeoutS: 0.2}})},
	})
}

func TestACheckerIsBuiltOnceHoweverManyJobsNameIt(t *testing.T) {
	t.Parallel()
	// The linker puts bytes into the program that no other build has.
	checker := &api.JudgeProgram{Language: "c", Files: textFiles(map[string]string{"lib/say.h": "#include <stdio.h>"}), BuildFlags: []string{"-Wl,--build-id=uuid"},
		Code: new("#include \"lib/say.h\"\n#include <stdlib.h>\nint main() { return system(\"md5sum < /tmp/sandq-main >&2 && test -f lib/say.h\") != 0; }")}
	jobs, errs := make([]*api.Job, 6), make([]error, 6)
	var running sync.WaitGroup
	for i := range jobs {
		running.Go(func() {
			jobs[i], errs[i] = sandq.Run(t.Context(), api.JobRequest{Template: template.Polyglot, Argv: []string{"true"}, Cases: []api.Case{{}, {}}, Checker: checker})
		})
	}
	running.Wait()
	for i, job := range jobs {
		testenv.Must(t, errs[i])
		judged{message: jobs[0].Cases[0].Message}.expect(t, job)
	}
	checker.Code = new(*checker.Code + "\n")
	other := run(t, api.JobRequest{Template: template.Polyglot, Argv: []string{"true"}, Cases: []api.Case{{}}, Checker: checker})
	if first := jobs[0].Cases[0].Message; len(first) < 32 || strings.Contains(other.Cases[0].Message, first) {
		t.Errorf("two builds both have the sum %q, so it proves nothing", first)
	}
}

// guessing is a testlib interactor for a number from 1 to 100, which it reads from the input.
const guessing = `import sys
secret = int(open(sys.argv[1]).read())
for tries in range(1, 8):
    line = sys.stdin.readline()
    if not line.strip().isdigit():
        sys.exit("no number")
    print("lower" if int(line) > secret else "higher" if int(line) < secret else "right", flush=True)
    if int(line) == secret:
        open(sys.argv[2], "w").write(str(tries))
        sys.exit(0)
sys.exit("too many tries")`

const halving = `low, high = 1, 100
while True:
    middle = (low + high) // 2
    print(middle)
    reply = input()
    if reply == "right":
        break
    low, high = (low, middle - 1) if reply == "lower" else (middle + 1, high)
`

func TestInteractors(t *testing.T) {
	with := func(code, interactor string) api.JobRequest {
		return api.JobRequest{Code: &code, Interactor: &api.JudgeProgram{Code: &interactor}, Cases: pairs("25=2", "50=1")}
	}
	hurried := func(job api.JobRequest) api.JobRequest {
		job.Limits.TimeoutS, job.Cases = 3, job.Cases[:1]
		return job
	}
	checkedToo, hangs := with(halving, guessing), hurried(with(halving, "import time; time.sleep(600)"))
	checkedToo.Checker = &api.JudgeProgram{Language: "bash", Code: new(`echo "tries: $(cat "$2")" >&2; cmp -s "$2" "$3"`)}
	hangs.Interactor.Limits.TimeoutS = 0.1
	checkJudged(t, []judged{
		{name: "right", job: with(halving, guessing), score: 1},
		{name: "right, and then it writes on", job: with(halving+"print('x' * 3000000)", guessing)},
		{name: "with a checker", job: checkedToo, message: "tries: 1"},
		{name: "wrong, and then it crashes at the end of its input", job: with("while True: print(1); input()", guessing), verdict: api.VerdictWrongAnswer, message: "too many"},
		{name: "wrong, and then it spins", job: with("print('x', flush=True)\nwhile True: pass", guessing), verdict: api.VerdictWrongAnswer, message: "no number"},
		{name: "silent", job: with("pass", guessing), verdict: api.VerdictWrongAnswer},
		{name: "it crashes first", job: with("1/0", guessing), verdict: api.VerdictRuntimeError},
		{name: "right, and then it crashes", job: with(halving+"1/0", guessing), verdict: api.VerdictRuntimeError},
		{name: "it does not flush", job: hurried(with("import sys; print(25); sys.stdin.readline()", guessing)), verdict: api.VerdictTimeLimit},
		{name: "the interactor crashes", job: with(halving, "1/0"), verdict: api.VerdictCheckerError, message: "the interactor crashed"},
		{name: "the interactor hangs", job: hangs, verdict: api.VerdictCheckerError, message: "the interactor reached its time limit"},
		{name: "kattis", message: "heard 7", job: api.JobRequest{Shell: new("read n; echo $((n + 1))"), Cases: pairs("6=7"), Interactor: &api.JudgeProgram{
			Language: "bash", Protocol: api.ProtocolKattis,
			Code: new(`cat "$1"; echo; read n; echo heard $n > "$3/judgemessage.txt"; [ $n = $(cat "$2") ] && exit 42; exit 43`)}}},
	})
}
