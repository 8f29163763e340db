//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

// operations returns the security requirements of each route of the OpenAPI
// document, by lines such as "GET /v1/jobs/{id}".
func (s *stack) operations(t *testing.T) map[string][]any {
	type document struct {
		Paths map[string]map[string]struct{ Security []any }
	}
	operations := map[string][]any{}
	for path, methods := range decode[document](t, s.call(t, "GET /openapi.json", "")).Paths {
		for method, operation := range methods {
			operations[strings.ToUpper(method)+" "+path] = operation.Security
		}
	}
	return operations
}

func TestOpenAPIAndTheManualListTheRoutesThatExist(t *testing.T) {
	s := shared(t)
	operations := s.operations(t)
	manual, err := os.ReadFile("../../docs/api.md")
	testenv.Must(t, err)
	documented := regexp.MustCompile("(?m)^\\| `((?:GET|POST|PUT|PATCH|DELETE) /[^`]*)`").FindAllStringSubmatch(string(manual), -1)
	if len(documented) < 14 {
		t.Errorf("docs/api.md lists only %d routes", len(documented))
	}
	for _, match := range documented {
		if _, listed := operations[match[1]]; !listed {
			t.Errorf("OpenAPI lacks %s", match[1])
		}
	}
	for line, security := range operations {
		want, inPath := 401, strings.Contains(line, "{token}")
		if slices.Contains([]string{"GET /healthz", "GET /readyz", "GET /metrics", "GET /openapi.json", "GET /v1/ping"}, line) {
			want = 200
		}
		got := s.call(t, regexp.MustCompile(`\{.*?}`).ReplaceAllString(line, "x"), "", "Authorization: ")
		if got.status != want || (len(security) > 0) != (want == 401 && !inPath) {
			t.Errorf("%s without a token: HTTP %d, and its security is %v", line, got.status, security)
		}
	}
}

func TestRealRequestsAndRepliesFitTheirSchemas(t *testing.T) {
	s, compiler := shared(t), jsonschema.NewCompiler()
	parse := func(data []byte) any {
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
		testenv.Must(t, err)
		return value
	}
	testenv.Must(t, compiler.AddResource("openapi.json", parse(s.call(t, "GET /openapi.json", "").body)))
	validate := func(pointer string, data []byte) error {
		schema, err := compiler.Compile("openapi.json#" + pointer)
		testenv.Must(t, err)
		return schema.Validate(parse(data))
	}
	check := func(line, value, body string) {
		t.Helper()
		got := s.call(t, regexp.MustCompile(`\{.*?}`).ReplaceAllString(line, value), body)
		route, _, _ := strings.Cut(line, "?")
		method, path, _ := strings.Cut(route, " ")
		operation, kind := "/paths/"+strings.NewReplacer("/", "~1", "{", "%7B", "}", "%7D").Replace(path)+"/"+strings.ToLower(method), "200"
		const schema = "/content/application~1json/schema"
		if got.status != 200 {
			kind = "default"
		}
		if err := validate(operation+"/responses/"+kind+schema, got.body); err != nil {
			t.Errorf("%s: %v\n%s", line, err, got.body)
		}
		if route == "POST /v1/jobs" {
			if err := validate(operation+"/requestBody"+schema, []byte(body)); (err == nil) != (got.status == 200) {
				t.Errorf("%s got HTTP %d, but its schema says %v", body, got.status, err)
			}
		}
	}
	id := api.NewID()
	for _, body := range []string{
		`{"argv": ["true"]}`, `{"argv": ["true"], "cwd": "nowhere"}`, `{"argv": ["true"], "colour": 1}`, `{"argv": "true"}`,
		`{"id": "` + id + `", "shell": "printf '\\377'; kill $$", "labels": {"a": "b"}, "priority": "high", "stdin_base64": "AA==",
		  "files": {"a": {"text": "", "mode": "0600"}}, "limits": {"timeout_s": 60.5, "memory_mb": 64}}`,
	} {
		check("POST /v1/jobs?wait=5m", "", body)
	}
	running := s.start(t, shell("sleep 777"))
	for _, line := range []string{"GET /v1/jobs/{id}", "POST /v1/jobs/{id}/cancel?wait=5m", "GET /v1/jobs?limit=20", "GET /v1/me", "GET /v1/templates", "GET /v1/workers"} {
		check(line, running, "")
	}
	check("GET /v1/jobs/{id}", "missing", "")
	check("PUT /v1/blobs/{digest}", api.Digest([]byte("a")), "a")

	events := regexp.MustCompile(`event: (\w+)\ndata: (.*)`).FindAllSubmatch(s.call(t, "GET /v1/jobs/"+id+"/events", "").body, -1)
	if len(events) != 2 {
		t.Fatalf("got the events %q", events)
	}
	for i, name := range []string{"OutputEvent", "JobInfo"} {
		if err := validate("/components/schemas/"+name, events[i][2]); err != nil {
			t.Error(err)
		}
	}
	if validate("/components/schemas/Job", []byte(`{"id": "a"}`)) == nil {
		t.Error("the schema of a job takes anything")
	}
}

func TestRepliesHaveTheContractsFieldsAndNoneThatDoesNotApply(t *testing.T) {
	s := shared(t)
	if got := s.call(t, "GET /v1/jobs/missing", "").body; !bytes.Contains(got, []byte(`"details":{}`)) {
		t.Errorf("got %s", got)
	}
	job := *decode[map[string]json.RawMessage](t, s.call(t, "POST /v1/jobs?wait=5m", `{"argv": ["true"]}`))
	for field := range strings.FieldsSeq(`id name labels status exit_code signal stdout stderr stdout_truncated stderr_truncated
		output_lost attempts worker image_digest queue_ms run_ms cpu_ms peak_memory_bytes result_subject error`) {
		if job[field] == nil {
			t.Errorf("%s is missing", field)
		}
	}
	for _, field := range []string{"batch", "line", "waiting", "passed", "stdout_base64"} {
		if job[field] != nil {
			t.Errorf("%s is %s", field, job[field])
		}
	}
}
