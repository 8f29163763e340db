package strictjson_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/strictjson"
)

func TestEverySpellingOfAJobReadsTheSame(t *testing.T) {
	want := api.JobRequest{Argv: []string{"é"}, Limits: api.Limits{MemoryMB: 256, TimeoutS: 0.5}}
	const plain = `{"argv":["é"],"limits":{"memory_mb":256,"timeout_s":0.5}}`
	utf16 := []byte{0xff, 0xfe}
	for _, r := range plain {
		utf16 = append(utf16, byte(r), byte(r>>8))
	}
	for _, text := range []string{
		plain, "\ufeff" + plain, "\r\n\t" + plain + "\r\n", string(utf16),
		`{"limits":{"timeout_s":5e-1,"memory_mb":256.0},"argv":["\u00e9"]}`,
		`{"argv":["é"],"shell":null,"stdin":null,"env":null,"limits":{"memory_mb":2.56E2,"timeout_s":0.5,"cpus":null}}`,
	} {
		var got api.JobRequest
		if err := strictjson.Decode([]byte(text), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestWhatCouldBeMisreadIsRefusedByName(t *testing.T) {
	const malformed, unknown, invalid = api.CodeMalformedJSON, api.CodeUnknownField, api.CodeInvalidRequest
	for _, c := range []struct {
		text        string
		code        api.Code
		field, says string
	}{
		{" \n", malformed, "", "no JSON"},
		{`[{"shell":"true"}]`, malformed, "", "starts with {"},
		{`null`, malformed, "", "starts with {"},
		{`{"shell":"tr`, malformed, "shell", "breaks off"},
		{`{"shell":"a"}{"shell":"b"}`, malformed, "", "after 13 bytes"},
		{`{"shell":"a",}`, malformed, "", "broken"},
		{"{\"shell\":\"caf\xe9\"}", malformed, "shell", "UTF-8"},
		{`{"shell":"\ud800"}`, malformed, "shell", "surrogate"},
		{`{"env":{"A":"1","A":"2"}}`, malformed, `env["A"]`, "twice"},
		{`{"argv":` + strings.Repeat("[", 100_000), malformed, "argv[0]", "depth"},
		{`{"Shell":"true"}`, unknown, "Shell", "shell"},
		{`{"limits":{"timeout":1}}`, unknown, "limits.timeout", "timeout_s"},
		{`{"files":{"a/b":{"content":""}}}`, unknown, `files["a/b"].content`, "base64"},
		{`{"argv":"ls -l"}`, invalid, "argv", "a list"},
		{`{"argv":["a",null]}`, invalid, "argv[1]", "a string"},
		{`{"env":{"N":1}}`, invalid, `env["N"]`, "a string"},
		{`{"env":{"N":null}}`, invalid, `env["N"]`, "a string"},
		{`{"files":{"a":"text"}}`, invalid, `files["a"]`, "text, base64"},
		{`{"files":{"a":{"text":"","mode":755}}}`, invalid, `files["a"].mode`, "a string"},
		{`{"stdin_base64":"a-_b"}`, invalid, "stdin_base64", "base64"},
		{`{"idempotent":"true"}`, invalid, "idempotent", "true or false"},
		{`{"limits":{"timeout_s":"30s"}}`, invalid, "limits.timeout_s", "without quotes"},
		{`{"limits":{"timeout_s":1e999}}`, invalid, "limits.timeout_s", "a number"},
		{`{"limits":{"memory_mb":0.5}}`, invalid, "limits.memory_mb", "whole"},
		{`{"limits":{"pids":18446744073709551617}}`, invalid, "limits.pids", "whole"},
		{`{"limits":{"timeout_s":0}}`, invalid, "limits.timeout_s", "above 0"},
		{`{"start_within_s":0}`, invalid, "start_within_s", "above 0"},
	} {
		err := strictjson.Decode([]byte(c.text), new(api.JobRequest))
		if err == nil || err.Code != c.code || err.Details.Field != c.field || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%.60q: got %.300v, want %s at %q that says %q", c.text, err, c.code, c.field, c.says)
		}
	}
}

func TestNullStandsForAbsentWhateverAFileIsCalled(t *testing.T) {
	for _, name := range []string{"a", "argv", "env", "labels", "outputs"} {
		var got api.JobRequest
		if err := strictjson.Decode([]byte(`{"files":{"`+name+`":{"text":"x","blob":null,"mode":null}}}`), &got); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestRefusalOfAHugeBodyIsSmall(t *testing.T) {
	huge := strings.Repeat("é", 1<<18)
	for _, text := range []string{
		huge, `{"` + huge + `":1}`, `{"env":{"` + huge + `":1}}`, `{"stdin_base64":"` + huge + `"}`,
		`{"files":{"a":{"text":` + strings.Repeat(`{"a":`, 9000) + `}`, `{"limits":{"cpus":` + strings.Repeat("9", 1<<18) + `}}`,
	} {
		if err := strictjson.Decode([]byte(text), new(api.JobRequest)); err == nil || len(err.Error())+len(err.Details.Field) > 2000 {
			t.Errorf("%.40q: got %.300v", text, err)
		}
	}
}
