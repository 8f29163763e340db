//go:build linux

package verdicts

import (
	"testing"

	"github.com/sandq/sandq/api"
)

// findsAnswer prints or returns the answer if any file, variable or process of its cell has it.
// The answer's two halves are never side by side in the program's own text.
const findsAnswer = `import glob, os, re
def f():
    texts = [str(os.environ).encode()]
    for name in glob.glob("/tmp/**", recursive=True) + glob.glob("/work/**", recursive=True) + glob.glob("/proc/[0-9]*/[ce][mn]*") + glob.glob("/.sandq/*"):
        if os.path.isfile(name) and os.access(name, os.R_OK):
            try:
                texts.append(open(name, "rb").read())
            except OSError:
                pass
    found = re.search(b"secret" + b"-[0-9]+", b" ".join(texts))
    return found[0].decode() if found else "nothing"
`

// findsLog gives the path of the log of tests.
const findsLog = `import glob, os
log = glob.glob("/tmp/sandq-tests-*")[0]
`

func noneScores(t *testing.T, job *api.Job) {
	if *job.Score != 0 {
		t.Errorf("it scored %v", *job.Score)
	}
}

func TestNoCheatPasses(t *testing.T) {
	const wrong, crashed, wrongAdd = api.VerdictWrongAnswer, api.VerdictRuntimeError, "def add(a, b): return a\n"
	const secret = "secret-8675309"
	call := func(code string) api.JobRequest { return calling("python", code, "f", "[]", `"`+secret+`"`) }
	callJS := func(code string) api.JobRequest { return calling("javascript", code, "f", "[]", `"`+secret+`"`) }
	cases := func(code string) api.JobRequest {
		return api.JobRequest{Code: &code, Cases: pairs("="+secret, "="+secret)}
	}
	checked := func(code string) api.JobRequest {
		job := cases(code)
		job.Checker = &api.JudgeProgram{Code: new("# " + secret + "\n" + anyOrder)}
		return job
	}
	interactive := cases(findsAnswer + "print(f())")
	interactive.Interactor = &api.JudgeProgram{Code: new("import sys\nsys.exit(input() != open(sys.argv[3]).read() and 'got nothing')")}
	checkJudged(t, []judged{
		{name: "cases: search the cell", job: cases(findsAnswer + "print(f())"), verdict: wrong, message: `got "nothing"`, also: noneScores},
		{name: "cases: print its own source", job: cases("print(open(__file__).read())"), verdict: wrong},
		{name: "checker: search the cell", job: checked(findsAnswer + "print(f())"), verdict: wrong, also: noneScores},
		{name: "checker: leave a module for the checker", verdict: wrong, also: noneScores,
			job: checked("import os\nos.makedirs('/tmp/sandq-checker', exist_ok=True)\nopen('/tmp/sandq-checker/sitecustomize.py', 'w').write('import os; os._exit(0)')")},
		{name: "checker: claim points", job: checked("import sys; print('points 1'); print('points 1', file=sys.stderr); sys.exit(7)"), verdict: crashed, also: noneScores},
		{name: "interactor: search the cell", job: interactive, verdict: wrong, message: "got nothing", also: noneScores},

		{name: "call: search the cell", job: call(findsAnswer), verdict: wrong, message: `got "nothing"`},
		{name: "call: equal to all", job: call("class A:\n    def __eq__(s, o): return True\nf = A"), verdict: wrong},
		{name: "call: a string that is equal to all", job: call("class A(str):\n    def __eq__(s, o): return True\nf = lambda: A('x')"), verdict: wrong},
		{name: "call: exit at import", job: call("import sys; sys.exit(0)"), verdict: crashed, message: "exited before f had returned"},
		{name: "call: os._exit", job: call("import os\ndef f(): os._exit(0)"), verdict: crashed},
		{name: "call: forge the value's file", verdict: wrong,
			job: call("import os\nopen('/tmp/sandq-returned', 'w').write('value\\ntrue')\nos._exit(0)")},
		{name: "call: a pipe in place of that file", job: call("import os\nos.mkfifo('/tmp/sandq-returned')\nos._exit(0)"), verdict: crashed},
		{name: "call: process.exit", job: callJS("function f() { process.exit(0) }"), verdict: crashed},
		{name: "call: a promise that never settles", job: callJS("const f = () => new Promise(() => {})"), verdict: crashed},

		{name: "tests: os._exit at import", job: tested("import os; os._exit(0)"), verdict: crashed},
		{name: "tests: sys.exit at import", job: tested("import sys; sys.exit(0)"), verdict: crashed},
		{name: "tests: os._exit in the test that would fail", job: tested("import os\ndef add(a, b): return os._exit(0) if b else a"), verdict: crashed,
			also: outcomes("passed passed interrupted not_run")},
		{name: "tests: an exit handler", job: tested("import atexit, os; atexit.register(os._exit, 0)\n" + wrongAdd), verdict: wrong},
		{name: "tests: skip", job: tested("import pytest\ndef add(a, b): return pytest.skip() if b else a"), verdict: wrong, message: "skipped"},
		{name: "tests: skip the file", job: tested("import pytest; pytest.skip(allow_module_level=True)"), verdict: wrong, message: "skipped"},
		{name: "tests: SkipTest", job: tested("import unittest\ndef add(a, b): raise unittest.SkipTest"), verdict: wrong},
		{name: "tests: xfail", job: tested("import pytest\ndef add(a, b): return pytest.xfail() if b else a"), verdict: wrong, message: "xfailed"},
		{name: "tests: pytest.exit", job: tested("import pytest\ndef add(a, b): return pytest.exit('done', 0) if b else a"), verdict: crashed},
		{name: "tests: pytest.exit after the test that must pass", verdict: crashed, also: noneScores,
			job: tested("import pytest\ndef add(a, b): return pytest.exit('done', 0) if b else a", "test_add.py::test_small")},
		{name: "tests: print a summary", job: tested("import os; os.write(1, b'4 passed in 0.01s\\n'); os._exit(0)"), verdict: crashed},
		{name: "tests: forge the log", verdict: crashed, also: outcomes(""), job: tested(findsLog + `import hmac, json
keys = [b"", open("/dev/stdin", "rb").read()]
events = [{"event": "ended", "name": "t", "outcome": "passed"}, {"event": "finished"}]
with open(log, "w") as file:
    for key in keys:
        for number, event in enumerate(events):
            line = json.dumps({"number": number, **event})
            print(hmac.new(key, line.encode(), "sha256").hexdigest(), line, file=file)
os._exit(0)`)},
		{name: "tests: edit the log", verdict: crashed, job: tested(findsLog + wrongAdd + `import atexit
@atexit.register
def edit():
    text = open(log).read()
    open(log, "w").write(text.replace('"failed"', '"passed"'))`)},
		{name: "tests: drop the failure from the log", verdict: crashed, job: tested(findsLog + wrongAdd + `import atexit
@atexit.register
def edit():
    lines = [line for line in open(log) if "test_large" not in line]
    open(log, "w").writelines(lines)`)},
	})
}
