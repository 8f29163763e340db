//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

// expectNothingQueued fails the test if the default tenant has a new job at its end.
func (s *stack) expectNothingQueued(t *testing.T) {
	newest := func() string {
		for _, job := range decode[api.JobList](t, s.call(t, "GET /v1/jobs?limit=1", "")).Jobs {
			return job.ID
		}
		return ""
	}
	before := newest()
	t.Cleanup(func() {
		if id := newest(); id != before {
			t.Errorf("job %s was queued", id)
		}
	})
}

func TestBadJobIsRefusedWithCauseAndRemedy(t *testing.T) {
	const invalid = api.CodeInvalidRequest
	s := shared(t)
	s.expectNothingQueued(t)
	with := func(fields string) string { return `{"argv": ["true"], ` + fields + `}` }
	for _, c := range []struct {
		body                 string
		code                 api.Code
		field, cause, remedy string
	}{
		{``, api.CodeMalformedJSON, "", "no JSON", "one JSON object"},
		{`{"argv": ["true"`, api.CodeMalformedJSON, "argv", "breaks off", "one JSON object"},
		{`argv=true`, api.CodeMalformedJSON, "", "argv=true", "one JSON object"},
		{`{}`, invalid, "argv", "exactly one", `"shell"`},
		{with(`"shell": "true"`), invalid, "argv", "has 2", `"code"`},
		{with(`"timeout": 5`), api.CodeUnknownField, "timeout", `"timeout"`, "limits"},
		{with(`"limits": {"memory": 5}`), api.CodeUnknownField, "limits.memory", "limits.memory", "memory_mb"},
		{with(`"template": "nope"`), api.CodeUnknownTemplate, "template", `"nope"`, "default"},
		{`{"code": "", "language": "cobol"}`, api.CodeUnknownLanguage, "language", `"cobol"`, "python"},
		{with(`"image": "127.0.0.1:1/app"`), api.CodeImageNotAllowed, "image", "127.0.0.1:1/app", "images"},
		{with(`"limits": {"memory_mb": 16385}`), api.CodeLimitExceeded, "limits.memory_mb", "ceiling of 16384", "max_limits"},
		{with(`"limits": {"timeout_s": 1e300}`), api.CodeLimitExceeded, "limits.timeout_s", "above", "details.limit"},
		{with(`"limits": {"cpus": -1}`), invalid, "limits.cpus", "-1", "Raise"},
		{with(`"files": {"a/../../b": {"text": ""}}`), invalid, `files["a/../../b"]`, `".."`, "without"},
		{with(`"files": {"a\u0000b": {"text": ""}}`), invalid, `files["a\x00b"]`, "NUL", "Remove"},
		{with(`"cwd": ".."`), invalid, "cwd", `".."`, "without"},
		{`{"argv": ["a\u0000"]}`, invalid, "argv", "NUL", "Remove"},
		{with(`"env": {"A-B": ""}`), invalid, `env["A-B"]`, "POSIX", "letters"},
		{with(`"id": "a.>"`), invalid, "id", `"a.>"`, "name"},
		{with(`"stdin_blob": "` + api.Digest([]byte("never sent")) + `"`), api.CodeBlobNotFound, "stdin_blob", "sha256:", "PUT"},
	} {
		got := s.call(t, "POST /v1/jobs?wait=5m", c.body).refusal(t, c.code)
		if got.Details.Field != c.field || !strings.Contains(got.Message, c.cause) || !strings.Contains(got.Suggestion, c.remedy) || got.Retryable {
			t.Errorf("%s:\ngot %#v\nwant %q, %q, %q", c.body, got, c.field, c.cause, c.remedy)
		}
	}
}

func TestBadRequestLineOrHeaderIsRefused(t *testing.T) {
	s := shared(t)
	s.expectNothingQueued(t)
	for _, c := range []struct {
		line, header string
		code         api.Code
	}{
		{"POST /v1/jobs", "Authorization: ", api.CodeUnauthenticated},
		{"POST /v1/jobs", "Authorization: Bearer " + s.token + "x", api.CodeUnauthenticated},
		{"POST /v1/jobs", "Authorization: Basic " + s.token, api.CodeUnauthenticated},
		{"POST /v1/jobs", "Content-Encoding: gzip", api.CodeInvalidRequest},
		{"POST /v1/jobs?wait=soon", "", api.CodeInvalidRequest},
		{"POST /v1/jobs?wiat=1s", "", api.CodeUnknownField},
		{"POST /v1/job", "", api.CodeRouteNotFound},
		{"PUT /v1/jobs", "", api.CodeMethodNotAllowed},
		{"GET /v1/jobs?status=done", "", api.CodeInvalidRequest},
		{"GET /v1/jobs/%2A", "", api.CodeJobNotFound},
		{"GET /v1/jobs/a/events", "Last-Event-ID: 7", api.CodeInvalidRequest},
		{"PUT /v1/blobs/md5:00", "", api.CodeInvalidRequest},
	} {
		body := `{"argv": ["true"]}`
		if strings.HasPrefix(c.line, "GET ") {
			body = "" // or the body would be what is refused
		}
		s.call(t, c.line, body, c.header).refusal(t, c.code)
	}
}

func TestOversizedBodyIsRefusedBeforeItIsSent(t *testing.T) {
	s := shared(t)
	s.expectNothingQueued(t)
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	testenv.Must(t, err)
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	fmt.Fprintf(conn, "POST /v1/jobs HTTP/1.1\r\nHost: sandq\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n", s.token, 32<<20+1)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testenv.Must(t, err)
	if got := whole(t, response).refusal(t, api.CodeRequestTooLarge); got.Details.Limit != 32<<20 || !strings.Contains(got.Suggestion, "/v1/blobs") {
		t.Errorf("got %#v", got)
	}

	// One of unknown length is refused at the limit.
	body := io.MultiReader(strings.NewReader(`{"argv": ["true"]}` + strings.Repeat(" ", 32<<20)))
	whole(t, s.open(t, "POST /v1/jobs", body)).refusal(t, api.CodeRequestTooLarge) //nolint:bodyclose // whole closes it
}
