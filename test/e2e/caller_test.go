//go:build linux

package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

// caller is one tenant's way to a dispatcher, through the Go client or plain HTTP.
type caller struct {
	*client.Client
	url, tenant, token string
	http               *http.Client
}

func newCaller(url, tenant, token string) caller {
	c := caller{url: url, tenant: tenant, token: token, http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}}
	var err error
	if c.Client, err = client.New(client.Config{URL: url, Token: token, HTTPClient: c.http}); err != nil {
		panic(err) // a stack's address and token are well formed
	}
	return c
}

func (c caller) close() { c.http.CloseIdleConnections() }

func shell(script string) api.JobRequest { return api.JobRequest{Shell: &script} }

func python(code string) api.JobRequest { return api.JobRequest{Code: &code} }

// run returns a job's result.
func (c caller) run(t testing.TB, request api.JobRequest) *api.Job {
	t.Helper()
	job, err := c.Run(t.Context(), request)
	testenv.Must(t, err)
	return job
}

// start returns a job's id once it is running. The job is cancelled when the test ends.
func (c caller) start(t testing.TB, request api.JobRequest) string {
	t.Helper()
	id := c.submit(t, request)
	testenv.Eventually(t, "the job runs", func() bool {
		info, err := c.Info(t.Context(), id)
		testenv.Must(t, err)
		return info.Status != api.StatusQueued
	})
	return id
}

// submit returns a job's id once it is accepted. The job is cancelled when the test ends.
func (c caller) submit(t testing.TB, request api.JobRequest) string {
	t.Helper()
	job, err := c.Submit(t.Context(), request)
	testenv.Must(t, err)
	t.Cleanup(func() { c.call(t, "POST /v1/jobs/"+job.ID+"/cancel?wait=60s&output=false", "") })
	return job.ID
}

// wait returns the result of a job.
func (c caller) wait(t testing.TB, id string) *api.Job {
	t.Helper()
	job, err := c.Wait(t.Context(), id)
	testenv.Must(t, err)
	return job
}

// open sends a request such as "GET /v1/me", with headers written as "Name: value".
// The reply's body needs a Close.
func (c caller) open(t testing.TB, line string, body io.Reader, headers ...string) *http.Response {
	t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequest(method, c.url+path, body) // not the test's context, which ends before its clean-up
	testenv.Must(t, err)
	request.Header.Set("Authorization", "Bearer "+c.token)
	for _, header := range headers {
		if name, value, found := strings.Cut(header, ": "); found {
			request.Header.Set(name, value)
		}
	}
	response, err := c.http.Do(request)
	testenv.Must(t, err)
	return response
}

// reply is a whole HTTP reply.
type reply struct {
	status int
	header http.Header
	body   []byte
}

// call is open for a request and a reply that fit in memory.
func (c caller) call(t testing.TB, line, body string, headers ...string) reply {
	t.Helper()
	return whole(t, c.open(t, line, strings.NewReader(body), headers...)) //nolint:bodyclose // whole closes it
}

func whole(t testing.TB, response *http.Response) reply {
	t.Helper()
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	testenv.Must(t, err)
	return reply{response.StatusCode, response.Header, content}
}

// decode returns the body of a successful reply.
func decode[T any](t testing.TB, r reply) *T {
	t.Helper()
	v := new(T)
	if err := json.Unmarshal(r.body, v); err != nil || r.status/100 != 2 {
		t.Fatalf("got HTTP %d, %.500s (%v)", r.status, r.body, err)
	}
	return v
}

// refusal returns the error of a reply, which must have this code and its HTTP
// status, a cause and a remedy.
func (r reply) refusal(t testing.TB, code api.Code) api.Error {
	t.Helper()
	var body api.ErrorBody
	if err := json.Unmarshal(r.body, &body); err != nil || body.Error == nil || body.Error.Code != code {
		t.Fatalf("got HTTP %d, %.500s; want the error %s", r.status, r.body, code)
	}
	if e := body.Error; r.status != e.HTTPStatus() || e.Message == "" || e.Suggestion == "" || e.Docs == "" {
		t.Errorf("got HTTP %d, %s; want %d with a message, a suggestion and docs", r.status, r.body, e.HTTPStatus())
	}
	return *body.Error
}

// expect checks a job's status and its exact stdout.
func expect(t testing.TB, job *api.Job, status api.Status, stdout string) {
	t.Helper()
	if got := string(job.RawStdout()); job.Status != status || got != stdout {
		t.Errorf("got %s with stdout %.200q (%d bytes), stderr %.500q and error %v; want %s with %.200q (%d bytes)",
			job.Status, got, len(got), job.Stderr, job.Error, status, stdout, len(stdout))
	}
}
