package api

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestJudgingOptionsThatCannotWorkAreRefusedByName(t *testing.T) {
	const code, cases, checker = `"code": "x", `, `"cases": [{}]`, `{"code": "x"}`
	for body, field := range map[string]string{
		code + `"checker": ` + checker:                                                     "cases",
		code + `"call": "f"`:                                                               "cases",
		code + `"checker": {}, ` + cases:                                                   "checker.code",
		code + `"checker": {"code": "x", "protocol": "cms"}, ` + cases:                     "checker.protocol",
		code + `"checker": {"code": "x", "files": {"/a": {"text": ""}}}, ` + cases:         `checker.files["/a"]`,
		code + `"checker": ` + checker + `, "compare": "json", ` + cases:                   "compare",
		code + `"interactor": ` + checker + `, "call": "f", "cases": [{"returns": 1}]`:     "call",
		code + `"interactor": ` + checker + `, "merge_stderr": true, ` + cases:             "merge_stderr",
		code + `"call": "f", ` + cases:                                                     "cases[0].returns",
		code + `"call": "f()", ` + cases:                                                   "call",
		code + `"call": "f", "language": "cpp", ` + cases:                                  "call",
		code + `"call": "f", "compare": "exact", ` + cases:                                 "compare",
		code + `"call": "f", "cases": [{"args": "[1]"}]`:                                   "cases[0].args",
		code + `"call": "f", "cases": [{"stdin": "1"}]`:                                    "cases[0].stdin",
		code + `"call": "f", "cases": [{"expected": "1"}]`:                                 "cases[0].expected",
		code + `"cases": [{"returns": null}]`:                                              "cases[0].returns",
		code + `"compare": "json", "cases": [{"expected": "[1"}]`:                          "cases[0].expected",
		code + `"cases": [{"env": {"1": ""}}]`:                                             `cases[0].env["1"]`,
		code + `"files": {"a": {"text": ""}}, "cases": [{"files": {"a/b": {"text": ""}}}]`: `cases[0].files["a/b"]`,
		code + `"tests": {}, ` + cases:                                                     "cases",
		code + `"tests": {"must_pass": []}`:                                                "tests.must_pass",
		code + `"tests": {}, "files": {"./main.py": {"text": ""}}`:                         `files["./main.py"]`,
		code + `"build_flags": [""]`:                                                       "build_flags",
		`"shell": "x", "tests": {}`:                                                        "shell",
		`"shell": "x", "build_flags": ["-O0"]`:                                             "build_flags",
		`"tests": {}`:                                                                      "",
		code + `"call": "A.b", "tolerance": 0.1, "cases": [{"args": [], "returns": null}]`: "",
	} {
		var request JobRequest
		if err := json.Unmarshal([]byte("{"+body+"}"), &request); err != nil {
			t.Fatal(body, err)
		}
		refusal := request.Validate()
		if refusal == nil && field == "" {
			continue
		}
		if refusal == nil || refusal.Details.Field != field || !strings.HasPrefix(refusal.Message, field) {
			t.Errorf("%s: got %v, want a fault of %q", body, refusal, field)
		}
	}
}
