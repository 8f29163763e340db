//go:build linux

package verdicts

import (
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
)

const (
	testsOfAdd = "import pytest\nfrom main import add\n" +
		"@pytest.mark.parametrize('n', [0, 1])\ndef test_small(n): assert add(n, 0) == n\n" +
		"def test_large(): assert add(40, 2) == 42\ndef test_last(): assert add(0, 0) == 0\n"
	rightAdd = "def add(a, b): return a + b\n"
)

func tested(code string, mustPass ...string) api.JobRequest {
	return api.JobRequest{Code: &code, Files: textFiles(map[string]string{"test_add.py": testsOfAdd}), Tests: &api.Tests{Paths: []string{"test_add.py"}, MustPass: mustPass}}
}

func outcomes(want string) func(*testing.T, *api.Job) {
	return func(t *testing.T, job *api.Job) {
		var got []string
		for _, test := range job.Tests {
			got = append(got, string(test.Outcome))
			if test.Passed != (test.Outcome == api.TestPassed) {
				t.Errorf("got %+v", test)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %+v, want %s", job.Tests, want)
		}
	}
}

func TestPytest(t *testing.T) {
	const ignoresB = "def add(a, b): return a"
	hangs := tested("import time\ndef add(a, b):\n    time.sleep(600 * b)\n    return a")
	hangs.Limits.TimeoutS = 15
	onlyFiles := func(files map[string]string, paths ...string) api.JobRequest {
		return api.JobRequest{Files: textFiles(files), Tests: &api.Tests{Paths: paths}}
	}
	checkJudged(t, []judged{
		{name: "right", job: tested(rightAdd), score: 1, also: func(t *testing.T, job *api.Job) {
			outcomes("passed passed passed passed")(t, job)
			if !job.Warm || job.Tests[1].Name != "test_add.py::test_small[1]" || !strings.Contains(job.Stdout, "4 passed") {
				t.Errorf("warm is %v, with %+v and %s", job.Warm, job.Tests, job.Stdout)
			}
		}},
		{name: "wrong", job: tested(ignoresB), verdict: api.VerdictWrongAnswer, message: "test_large: failed: assert 40 == 42", score: 0.75,
			also: outcomes("passed passed failed passed")},
		{name: "only some must pass", job: tested(ignoresB, "test_add.py::test_small", "./test_add.py::test_last"), score: 1},
		{name: "a test that must pass is missing", job: tested(rightAdd, "test_add.py", "test_add.py::test_typo"), verdict: api.VerdictWrongAnswer,
			message: "test_typo: not_run: pytest collected no test", score: 0.8},
		{name: "a hang", job: hangs, verdict: api.VerdictTimeLimit, score: 0.5, also: outcomes("passed passed interrupted not_run")},
		{name: "code that does not parse", job: tested("def add("), verdict: api.VerdictRuntimeError, message: "SyntaxError", also: outcomes("error")},
		{name: "files alone", job: onlyFiles(map[string]string{"main.py": rightAdd, "tests/test_add.py": testsOfAdd}), score: 1},
		{name: "no test", job: onlyFiles(map[string]string{"test_none.py": ""}), verdict: api.VerdictWrongAnswer, message: "no test"},
		{name: "a missing path", job: onlyFiles(nil, "--help"), verdict: api.VerdictCheckerError, message: "tests.paths"},
		{name: "tests of one name outside the job's folder", verdict: api.VerdictWrongAnswer, message: "/tests/test_a.py::test", also: outcomes("failed passed"),
			job: onlyFiles(map[string]string{"/tests/test_a.py": "def test(): 1/0", "/tests/test_b.py": "def test(): pass"}, "/tests/test_a.py", "/tests/test_b.py")},
		{name: "a file that cannot be imported earns nothing", verdict: api.VerdictRuntimeError, also: noneScores,
			job: onlyFiles(map[string]string{"test_a.py": "def test(): pass", "test_b.py": "from main import missing"})},
		{name: "a spawned process", job: onlyFiles(map[string]string{
			"test_it.py": "import multiprocessing\ndef test():\n    p = multiprocessing.get_context('spawn').Process(target=int)\n    p.start(); p.join()\n    assert p.exitcode == 0"})},
		{name: "a failing teardown", verdict: api.VerdictWrongAnswer, also: outcomes("error"), job: onlyFiles(map[string]string{
			"test_it.py": "import pytest\n@pytest.fixture\ndef f():\n    yield\n    1/0\ndef test(f): pass"})},
	})
}

func TestPytestInASessionAndWithoutPytest(t *testing.T) {
	t.Parallel()
	job := tested(rightAdd)
	judged{verdict: api.VerdictCheckerError, message: "the image has no pytest"}.expect(t, run(t, job))

	job.Session = newSession(t, api.SessionRequest{Template: template.Polyglot})
	judged{}.expect(t, run(t, job))
	// The same size, and perhaps the same second, must not bring back the earlier code's bytecode.
	job.Code = new(strings.Replace(rightAdd, "+", "-", 1))
	judged{verdict: api.VerdictWrongAnswer}.expect(t, run(t, job))
}
