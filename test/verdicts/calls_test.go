//go:build linux

package verdicts

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
)

// calling returns a job with one case.
func calling(language, code, call, args, returns string) api.JobRequest {
	return api.JobRequest{Language: language, Code: &code, Call: call, Cases: []api.Case{{Args: json.RawMessage(args), Returns: json.RawMessage(returns)}}}
}

func TestCallsInPython(t *testing.T) {
	call := func(code, call, args, returns string) api.JobRequest {
		return calling("python", code, call, args, returns)
	}
	const method = "class Solution:\n    def pair(self, a: List[int], b: int):\n        print('hi')\n        return (Counter(a)[b], 2.0, {'y': 1, 'x': None})\n" +
		"if __name__ == '__main__':\n    input()"
	const pair = `[2, 2, {"x": null, "y": 1}]`
	near, anyOrderOf := call("f = lambda: [0.1 + 0.2]", "f", "[]", "[0.3]"), call("f = lambda: [2, 1]", "f", "[]", "[1, 2]")
	near.Tolerance = new(1e-9)
	anyOrderOf.Checker = &api.JudgeProgram{Code: new("import json, sys\nsys.exit(sorted(json.load(open(sys.argv[2]))) != json.load(open(sys.argv[3])))")}
	checkJudged(t, []judged{
		{name: "a method", job: call(method, "Solution.pair", "[[1, 1], 1]", pair), also: func(t *testing.T, job *api.Job) {
			if c := job.Cases[0]; !job.Warm || c.Stdout != "hi\n" || string(c.Returned) != `[2,2.0,{"y":1,"x":null}]` {
				t.Errorf("warm is %v, and it printed %q and returned %s", job.Warm, c.Stdout, c.Returned)
			}
		}},
		{name: "a method by its bare name", job: call(method, "pair", "[[1, 1], 1]", pair)},
		{name: "a method with a name of the prelude's", job: call("class Solution:\n    def add(self, a, b): return a - b", "add", "[3, 1]", "2")},
		{name: "None", job: call("def f(): pass", "f", "[]", "null")},
		{name: "large integers", job: call("def f(n): return n * 10", "f", "[1"+strings.Repeat("0", 5000)+"1]", "1"+strings.Repeat("0", 5000)+"10")},
		{name: "off by one in the last digit", job: call("def f(): return 10**18 + 1", "f", "[]", "1000000000000000000"), verdict: api.VerdictWrongAnswer},
		{name: "text", job: call("\ufeffdef f(s): return s + '\\u2028é😀\\\\'", "f", `["<"]`, `"<\u2028é😀\\"`)},
		{name: "deep recursion", job: call("def f(n): return n and 1 + f(n - 1)", "f", "[50000]", "50000")},
		{name: "a dataclass and a generator", job: call("import dataclasses\n@dataclasses.dataclass\nclass P:\n    x: 'int'\ndef f(): yield P(1).x", "f", "[]", "[1]")},
		{name: "many prints", job: call("def f():\n    print('x' * 5000000)\n    return 1", "f", "[]", "1")},
		{name: "a tolerance", job: near},
		{name: "a checker", job: anyOrderOf},
		{name: "a wrong value", job: call("f = lambda: {'a': [1, 2]}", "f", "[]", `{"a": [1, 3]}`), verdict: api.VerdictWrongAnswer, message: "at /a/1: expected 3, got 2"},
		{name: "True is not 1", job: call("f = lambda: True", "f", "[]", "1"), verdict: api.VerdictWrongAnswer},
		{name: "a set", job: call("f = lambda: {1}", "f", "[]", "[1]"), verdict: api.VerdictWrongAnswer, message: "it holds a set"},
		{name: "an exception", job: call("def f():\n    return 1 // 0", "f", "[]", "1"), verdict: api.VerdictRuntimeError, message: "ZeroDivisionError",
			also: func(t *testing.T, job *api.Job) {
				if trace := job.Cases[0].Stderr; !strings.Contains(trace, "return 1 // 0") || strings.Contains(trace, "main.py") {
					t.Errorf("the traceback is %s", trace)
				}
			}},
		{name: "a missing function", job: call("def g(): pass", "f", "[]", "1"), verdict: api.VerdictRuntimeError, message: "the code defines no function f"},
		{name: "a missing function that the prelude has", job: call("", "gcd", "[4, 6]", "2"), verdict: api.VerdictRuntimeError, message: "no function gcd"},
	})
}

func TestCallsInJavaScript(t *testing.T) {
	call := func(code, call, args, returns string) api.JobRequest {
		return calling("javascript", code, call, args, returns)
	}
	importing := call("import { one } from './lib.mjs'; export const f = () => one", "f", "[]", "1")
	importing.Files = textFiles(map[string]string{"lib.mjs": "export const one = 1"})
	checkJudged(t, []judged{
		{name: "a module that imports a file", job: importing},
		{name: "a function", job: call("var f = function(a, b) { console.log('hi'); return {y: a + b, x: new Int32Array(1)}; } // end", "f", "[1, 2]", `{"x": [0], "y": 3.0}`)},
		{name: "a method", job: call("class Solution { n = 1; async add(a) { return a + this.n } }", "Solution.add", "[1]", "2")},
		{name: "an export", job: call("exports.f = () => require('path').sep", "f", "[]", `"/"`)},
		{name: "a module", job: call("import path from 'node:path'; export const f = () => [path.sep, 2n ** 64n]", "f", "[]", `["/", 18446744073709551616]`)},
		{name: "NaN is not null", job: call("const f = () => NaN", "f", "[]", "null"), verdict: api.VerdictWrongAnswer, message: "NaN"},
		{name: "an exception", job: call("function f() { null.x }", "f", "[]", "1"), verdict: api.VerdictRuntimeError, message: "TypeError"},
		{name: "a missing function", job: call("function g() {}", "f", "[]", "1"), verdict: api.VerdictRuntimeError, message: "the code defines no function f"},
		{name: "a missing function that is global", job: call("", "parseInt", `["1"]`, "1"), verdict: api.VerdictRuntimeError, message: "no function parseInt"},
	})
}
