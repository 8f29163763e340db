//go:build linux

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

func init() {
	shareTemplates(`
templates:
  fusion:
    languages:
      cpp: {file: main.sh, build: [bash, "{file}"], run: [bash, built]}
    pool: {min: 0}
  fusion-unserved: {group: fusion-unserved, pool: {min: 0}}`)
}

// fusionReply keeps the protocol's own JSON, so that a null differs from a field that is missing.
type fusionReply map[string]any

// summary gives the status, and of each command its status, code and stdout.
func (r fusionReply) summary() string {
	text := fmt.Sprint(r["status"])
	for _, key := range []string{"compile_result", "run_result"} {
		value, present := r[key]
		if command, ran := value.(map[string]any); ran && len(command) == 5 {
			text += fmt.Sprintf(" [%v %v %q]", command["status"], command["return_code"], command["stdout"])
		} else if present {
			text += fmt.Sprint(" ", value)
		}
	}
	return text
}

// runCode sends no bearer token, like verl.
func (c caller) runCode(t testing.TB, rest, body string) reply {
	t.Helper()
	return c.call(t, "POST /sandboxfusion/"+url.PathEscape(c.token)+rest, body, "Authorization: ")
}

func TestRunCodeGivesSandboxFusionsVerdicts(t *testing.T) {
	s := shared(t)
	for body, want := range map[string]string{
		`{"code":"print(input()*2)","stdin":"é","language":"python","compile_timeout":60,"run_timeout":60,"memory_limit_MB":-1,"files":{},"fetch_files":[]}`: `Success <nil> [Finished 0 "éé\n"]`,

		`{"code":"import sys; print(repr(sys.stdin.read()))","stdin":null,"files":null,"of_a_later_version":[1]}`: `Success <nil> [Finished 0 "''\n"]`,

		`{"code":""}`: `Success <nil> [Finished 0 ""]`,
		`{"code":"echo no; exit 3","language":"bash"}`:                                 `Failed <nil> [Finished 3 "no\n"]`,
		`{"code":"while 1: pass","run_timeout":0.1}`:                                   `Failed <nil> [TimeLimitExceeded <nil> ""]`,
		`{"code":"tail /dev/zero; exit 0","language":"bash","memory_limit_MB":16}`:     `Failed <nil> [Finished 137 ""]`,
		`{"code":"echo building; echo 'cat' >built","language":"cpp","stdin":"typed"}`: `Success [Finished 0 "building\n"] [Finished 0 "typed"]`,
		`{"code":"exit 2","language":"cpp"}`:                                           `Failed [Finished 2 ""] <nil>`,
		`{"code":"sleep 99","language":"cpp","compile_timeout":0.1}`:                   `Failed [TimeLimitExceeded <nil> ""] <nil>`,
	} {
		if got := *decode[fusionReply](t, s.runCode(t, "/fusion/run_code?start_within_s=90", body)); got.summary() != want {
			t.Errorf("%s: got %v, want %s", body, got, want)
		}
	}
}

func TestRunCodeTakesAndReturnsFiles(t *testing.T) {
	s := shared(t)
	got := *decode[fusionReply](t, s.call(t, "POST /run_code?template=fusion", `{"language":"bash",
		"code":"cp in/a 'o[1]*'; cp in/a o1x; cp empty /tmp/e; mkfifo pipe; test ! -e skipped",
		"files":{"in/a":"AP8=","empty":"","skipped":null},"fetch_files":["o[1]*","./in/a","/tmp/e","missing","pipe"]}`))
	files, _ := got["files"].(map[string]any)
	if want := map[string]any{"o[1]*": "AP8=", "./in/a": "AP8=", "/tmp/e": ""}; got["status"] != "Success" || !maps.Equal(files, want) {
		t.Errorf("got %v, want the files %v", got, want)
	}
	if message := fmt.Sprint(got["message"]); !strings.Contains(message, "pipe") || strings.Contains(message, "missing") {
		t.Errorf("the message is %q", message)
	}
}

func TestRunCodeIsForTheTenantOfItsToken(t *testing.T) {
	s := shared(t)
	id := fmt.Sprint((*decode[fusionReply](t, s.other.runCode(t, "/run_code", `{"code":"print(7)"}`)))["job_id"])
	expect(t, s.other.wait(t, id), api.StatusSucceeded, "7\n")
	_ = s.call(t, "GET /v1/jobs/"+id, "").refusal(t, api.CodeJobNotFound)

	_ = s.call(t, "POST /run_code", `{"code":""}`, "Authorization: ").refusal(t, api.CodeUnauthenticated)
	_ = s.call(t, "POST /sandboxfusion/wrong/run_code", `{"code":""}`).refusal(t, api.CodeUnauthenticated)
	_ = s.call(t, "GET /sandboxfusion/wrong/v1/ping", "").refusal(t, api.CodeUnauthenticated)
	for _, prefix := range []string{"", "/sandboxfusion/" + s.token, "/sandboxfusion/" + s.token + "/fusion"} {
		if got := *decode[string](t, s.call(t, "GET "+prefix+"/v1/ping", "", "Authorization: ")); got != "pong" {
			t.Errorf("got %q", got)
		}
	}
}

func TestRunCodeRefusesInTheCallersWords(t *testing.T) {
	s := shared(t)
	for body, want := range map[string]struct {
		code  api.Code
		field string
	}{
		`{"language":"python"}`:                              {api.CodeInvalidRequest, "code"},
		`{"code":"","language":"lean"}`:                      {api.CodeUnknownLanguage, "language"},
		`{"code":"","run_timeout":0}`:                        {api.CodeInvalidRequest, "run_timeout"},
		`{"code":"","run_timeout":"5"}`:                      {api.CodeInvalidRequest, "run_timeout"},
		`{"code":"","run_timeout":1e30}`:                     {api.CodeLimitExceeded, "run_timeout"},
		`{"code":"","language":"cpp","compile_timeout":1e5}`: {api.CodeLimitExceeded, "compile_timeout"},
		`{"code":"","memory_limit_MB":1e6}`:                  {api.CodeLimitExceeded, "memory_limit_MB"},
		`{"code":"","files":{"a":"*"}}`:                      {api.CodeInvalidRequest, api.FileField("a")},
		`{"code":"","fetch_files":["../a"]}`:                 {api.CodeInvalidRequest, "fetch_files[0]"},
	} {
		if e := s.runCode(t, "/fusion/run_code", body).refusal(t, want.code); e.Details.Field != want.field {
			t.Errorf("%s: got %v at %q, want it at %q", body, e, e.Details.Field, want.field)
		}
	}
	_ = s.runCode(t, "/nowhere/run_code", `{"code":""}`).refusal(t, api.CodeUnknownTemplate)
}

func TestRunCodeAnswers504OnlyBeforeTheStart(t *testing.T) {
	s := shared(t)
	r := s.runCode(t, "/fusion-unserved/run_code?start_within_s=1", `{"code":""}`)
	var body api.ErrorBody
	if err := json.Unmarshal(r.body, &body); err != nil || r.status != http.StatusGatewayTimeout || body.Error == nil || !body.Error.Retryable {
		t.Errorf("got HTTP %d, %s", r.status, r.body)
	}

	// begin returns the id of a job that runs, and where its reply's status will arrive.
	begin := func(ctx context.Context) (id string, status chan string) {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/sandboxfusion/"+s.token+"/run_code?start_within_s=90",
			strings.NewReader(`{"code":"sleep 300","language":"bash","run_timeout":300}`))
		testenv.Must(t, err)
		status = make(chan string, 1)
		go func() {
			defer close(status)
			if response, err := s.http.Do(request); err == nil {
				defer response.Body.Close()
				var got fusionReply
				_ = json.NewDecoder(response.Body).Decode(&got)
				status <- fmt.Sprint(response.StatusCode, " ", got.summary())
			}
		}()
		testenv.Eventually(t, "the job runs", func() bool {
			page, err := s.List(t.Context(), client.ListOptions{Limit: 1})
			testenv.Must(t, err)
			if len(page.Jobs) == 1 && page.Jobs[0].Status == api.StatusRunning {
				id = page.Jobs[0].ID
			}
			return id != ""
		})
		return id, status
	}
	id, status := begin(t.Context())
	_, err := s.Cancel(t.Context(), id)
	testenv.Must(t, err)
	if got := <-status; got != "200 SandboxError <nil> <nil>" {
		t.Errorf("after a cancel, got %s", got)
	}

	ctx, hangUp := context.WithCancel(t.Context())
	id, status = begin(ctx)
	hangUp()
	<-status
	expect(t, s.wait(t, id), api.StatusCanceled, "")
}
