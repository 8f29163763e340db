package api_test

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
)

func validate(t *testing.T, body string) *api.Error {
	t.Helper()
	var req api.JobRequest
	if err := json.Unmarshal([]byte("{"+body+"}"), &req); err != nil {
		t.Fatalf("%.80s: %v", body, err)
	}
	return req.Validate()
}

func xs(n int) string { return strings.Repeat("x", n) }

// entries returns a JSON object of n distinct keys with one value.
func entries(n int, value string) string {
	pairs := make([]string, n)
	for i := range pairs {
		pairs[i] = fmt.Sprintf(`"k%d": %s`, i, value)
	}
	return "{" + strings.Join(pairs, ",") + "}"
}

const (
	cmd  = `"argv": ["true"], `
	text = `{"text": ""}`
)

var digest = api.Digest(nil)

func TestValidRequestsPass(t *testing.T) {
	for _, body := range []string{
		`"argv": ["echo", ""]`,
		`"argv": ["` + xs(api.MaxArgBytes) + `"]`,
		`"shell": "", "login": true`,
		`"code": "\u0000", "language": "js"`,
		cmd + `"id": "A_-9` + xs(60) + `", "name": "any / text", "labels": ` + entries(api.MaxLabels, `"v"`),
		cmd + `"stdin_blob": "` + digest + `", "env": {"_a1": "x=y\n"}, "cwd": "/a/./b..c/", "user": "www-data:100"`,
		cmd + `"files": {"a": ` + text + `, "/a": {"base64": ""}, "ab/..c": {"blob": "` + digest + `", "mode": "755"}}`,
		cmd + `"priority": "low", "keep": "ends", "start_within_s": 0.5`,
		cmd + `"limits": {"timeout_s": 0.001, "cpus": 0.1, "memory_mb": 8, "disk_mb": 8, "pids": 1, "output_bytes": 1}`,
	} {
		if err := validate(t, body); err != nil {
			t.Errorf("%.200s: %v", body, err)
		}
	}
}

func TestInvalidRequestNamesItsField(t *testing.T) {
	for body, field := range map[string]string{
		``:                               "argv",
		cmd + `"shell": ""`:              "argv",
		`"argv": []`:                     "argv",
		`"argv": [""]`:                   "argv",
		`"argv": ["a", "\u0000"]`:        "argv",
		`"shell": "\u0000"`:              "shell",
		cmd + `"language": "python"`:     "language",
		cmd + `"login": true`:            "login",
		cmd + `"id": "a.b"`:              "id",
		cmd + `"id": "é"`:                "id",
		cmd + `"id": "` + xs(65) + `"`:   "id",
		cmd + `"stdin_blob": "sha256:0"`: "stdin_blob",
		cmd + `"cwd": "a/../b"`:          "cwd",
		cmd + `"cwd": "a\u0000"`:         "cwd",
		cmd + `"user": "a:"`:             "user",
		cmd + `"user": "-1"`:             "user",
		cmd + `"user": "a b"`:            "user",
		cmd + `"env": {"1A": ""}`:        `env["1A"]`,
		cmd + `"env": {"A=B": ""}`:       `env["A=B"]`,
		cmd + `"env": {"": ""}`:          `env[""]`,
		cmd + `"env": {"A": "\u0000"}`:   `env["A"]`,
		cmd + `"priority": "urgent"`:     "priority",
		cmd + `"keep": "tail"`:           "keep",
		cmd + `"start_within_s": -1`:     "start_within_s",

		cmd + `"stdin": "a", "stdin_base64": "AA=="`:                       "stdin",
		cmd + `"stdin_blob": "sha256:` + strings.ToUpper(digest[7:]) + `"`: "stdin_blob",
		cmd + `"limits": {"timeout_s": -1}`:                                "limits.timeout_s",
		cmd + `"limits": {"cpus": 0.05}`:                                   "limits.cpus",
		cmd + `"limits": {"memory_mb": 7}`:                                 "limits.memory_mb",
		cmd + `"files": {"": ` + text + `}`:                                `files[""]`,
		cmd + `"files": {"../a": ` + text + `}`:                            `files["../a"]`,
		cmd + `"files": {"a/": ` + text + `}`:                              `files["a/"]`,
		cmd + `"files": {"a/.": ` + text + `}`:                             `files["a/."]`,
		cmd + `"files": {"a": {}}`:                                         `files["a"]`,
		cmd + `"files": {"a": {"text": "", "base64": ""}}`:                 `files["a"]`,
		cmd + `"files": {"a": {"blob": "a"}}`:                              `files["a"].blob`,
		cmd + `"files": {"a": {"text": "", "mode": "4755"}}`:               `files["a"].mode`,
		cmd + `"files": {"a": {"text": "", "mode": "rwx"}}`:                `files["a"].mode`,
		cmd + `"files": {"./a": ` + text + `, "a": ` + text + `}`:          `files["a"]`,
		cmd + `"files": {"a": ` + text + `, "a/b/c": ` + text + `}`:        `files["a/b/c"]`,
	} {
		err := validate(t, body)
		if err == nil || err.Code != api.CodeInvalidRequest || err.Details.Field != field || !strings.Contains(err.Message, field) || err.Suggestion == "" {
			t.Errorf("%s: want a fault in %s, got %v", body, field, err)
		}
	}
}

func TestOversizedRequestNamesItsLimit(t *testing.T) {
	longest := `"` + xs(api.MaxArgBytes-10) + `"`
	for _, c := range []struct {
		body, field string
		limit       float64
	}{
		{`"argv": ["` + xs(api.MaxArgBytes+1) + `"]`, "argv", api.MaxArgBytes},
		{`"argv": [` + strings.Repeat(longest+",", 4) + longest + `]`, "argv", api.MaxArgsBytes},
		{`"argv": ["a"` + strings.Repeat(`,""`, 100_000) + `]`, "argv", api.MaxArgsBytes},
		{cmd + `"env": ` + entries(5, longest), "env", api.MaxArgsBytes},
		{cmd + `"name": "` + xs(api.MaxNameBytes+1) + `"`, "name", api.MaxNameBytes},
		{cmd + `"labels": ` + entries(api.MaxLabels+1, `""`), "labels", api.MaxLabels},
		{cmd + `"labels": {"k": "` + xs(api.MaxLabelBytes) + `"}`, `labels["k"]`, api.MaxLabelBytes},
		{cmd + `"files": ` + entries(api.MaxFiles+1, text), "files", api.MaxFiles},
		{cmd + `"cwd": "` + xs(256) + `"`, "cwd", 255},
		{cmd + `"cwd": "` + strings.Repeat("a/", 513) + `"`, "cwd", api.MaxPathBytes},
		{cmd + `"start_within_s": 1e300`, "start_within_s", 30 * 24 * 3600},
		{cmd + `"limits": {"timeout_s": 1e300}`, "limits.timeout_s", 30 * 24 * 3600},
		{cmd + `"limits": {"memory_mb": 9223372036854775807}`, "limits.memory_mb", 1 << 24},
	} {
		err := validate(t, c.body)
		if err == nil || err.Code != api.CodeLimitExceeded || err.Details != (api.Details{Field: c.field, Limit: c.limit}) || len(err.Message) > 200 {
			t.Errorf("%.80s: want %s above %v, got %v", c.body, c.field, c.limit, err)
		}
	}
}

func TestLimitsTakeDefaultsAndStayUnderCeilings(t *testing.T) {
	defaults := api.Limits{TimeoutS: 1, CPUTimeS: 2, CPUs: 3, MemoryMB: 4, DiskMB: 5, PIDs: 6, OutputBytes: 7}
	want := defaults
	want.CPUs, want.PIDs = 0.5, 60
	got := api.Limits{CPUs: 0.5, PIDs: 60}.Or(defaults)
	if got != want {
		t.Errorf("got %+v", got)
	}
	if err := got.Within(defaults); err == nil || err.Details != (api.Details{Field: "limits.pids", Limit: 6}) {
		t.Errorf("a limit above its ceiling gave %v", err)
	}
	if err := got.Within(api.Limits{PIDs: 60}); err != nil {
		t.Errorf("a limit at its ceiling gave %v", err)
	}
	if (api.Limits{CPUs: math.NaN()}).Validate() == nil {
		t.Error("NaN is a valid limit")
	}
}

func TestNamesThatWeMakeAreValid(t *testing.T) {
	if id := api.NewID(); !api.ValidID(id) || id == api.NewID() {
		t.Errorf("got the id %q", id)
	}
	if got := api.Digest([]byte("abc")); got != "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" {
		t.Errorf("got %s", got)
	}
}
