//go:build linux

package verdicts

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/dispatcher/sandboxfusion"
	"github.com/sandq/sandq/internal/testenv"
)

func (p *program) request() api.JobRequest {
	request := api.JobRequest{Template: p.template(), Language: p.language, Code: &p.code, Stdin: p.stdin, Limits: p.limits, Files: map[string]api.File{}}
	for path, text := range p.files {
		request.Files[path] = api.File{Text: &text}
	}
	return request
}

func run(t *testing.T, request api.JobRequest) *api.Job {
	t.Helper()
	job, err := sandq.Run(t.Context(), request)
	testenv.Must(t, err)
	return job
}

// resultOf returns the result of a job, or of its case if it has one.
func resultOf(t *testing.T, job *api.Job) result {
	t.Helper()
	if job.Build != nil && job.Build.Status == api.StatusFailed {
		return result{buildFailed: true, stderr: job.Build.Stderr}
	}
	if job.ExitCode == nil || job.Build != nil && job.Build.Status != api.StatusSucceeded {
		t.Fatalf("the job is %s, with the error %v and the build %+v", job.Status, job.Error, job.Build)
	}
	status, got := job.Status, result{stdout: job.Stdout, stderr: job.Stderr, exitCode: *job.ExitCode}
	if len(job.Cases) > 0 {
		c := job.Cases[0]
		status, got = c.Status, result{stdout: c.Stdout, stderr: c.Stderr, exitCode: c.ExitCode}
	}
	if status != api.StatusSucceeded && status != api.StatusFailed || (status == api.StatusSucceeded) != (got.exitCode == 0) {
		t.Fatalf("the program is %s, with the exit code %d and stderr:\n%.2000s", status, got.exitCode, got.stderr)
	}
	return got
}

func runCold(t *testing.T, p *program) result {
	request := p.request()
	request.Warm = new(false)
	job := run(t, request)
	if job.Warm {
		t.Error("the job was warm")
	}
	return resultOf(t, job)
}

func runWarm(t *testing.T, p *program) result {
	job := run(t, p.request())
	if !job.Warm {
		t.Error("the job was not warm")
	}
	return resultOf(t, job)
}

func runAsCase(t *testing.T, p *program) result {
	request := p.request()
	request.Stdin, request.Cases = "", []api.Case{{Stdin: p.stdin, Expected: &p.stdout}}
	request.Limits = request.Limits.Or(api.Limits{OutputBytes: 1 << 20}) // or a passing case would keep only its start
	job := run(t, request)
	if passed, want := job.Passed != nil && *job.Passed, p.exitCode == 0 && p.buildError == ""; passed != want {
		t.Errorf("passed is %v", passed)
	}
	return resultOf(t, job)
}

func runAsRow(t *testing.T, p *program) result {
	batch, err := sandq.CreateBatch(t.Context(), api.BatchRequest{})
	testenv.Must(t, err)
	testenv.Must(t, sandq.AppendBatch(t.Context(), batch.ID, func(yield func(api.BatchRow, error) bool) {
		yield(api.BatchRow{Line: 1, Job: p.request()}, nil)
	}))
	_, err = sandq.CloseBatch(t.Context(), batch.ID)
	testenv.Must(t, err)
	for job, err := range sandq.BatchResults(t.Context(), batch.ID, client.ResultOptions{}) {
		testenv.Must(t, err)
		return resultOf(t, job)
	}
	t.Fatal("the batch has no result")
	return result{}
}

// newSession returns the id of a session that ends with the test.
func newSession(t *testing.T, request api.SessionRequest) string {
	t.Helper()
	made, err := sandq.AcquireSession(t.Context(), request)
	testenv.Must(t, err)
	t.Cleanup(func() {
		_, err := sandq.DeleteSession(context.Background(), made.ID)
		testenv.Must(t, err)
	})
	return made.ID
}

func runInSession(t *testing.T, p *program) result {
	request := p.request()
	request.Session = newSession(t, api.SessionRequest{Template: request.Template, Limits: p.limits})
	request.Template, request.Limits = "", api.Limits{}
	return resultOf(t, run(t, request))
}

func runThroughRunCode(t *testing.T, p *program) result {
	if p.limits != (api.Limits{TimeoutS: p.limits.TimeoutS, MemoryMB: p.limits.MemoryMB}) {
		t.Fatal("/run_code cannot take these limits, so list it under except")
	}
	files := map[string][]byte{}
	for path, text := range p.files {
		files[path] = append([]byte{}, text...)
	}
	// The times are generous, so that the machine's speed decides nothing.
	body, err := json.Marshal(map[string]any{
		"code": p.code, "language": p.language, "stdin": p.stdin, "files": files,
		"memory_limit_MB": cmp.Or(p.limits.MemoryMB, -1), "run_timeout": cmp.Or(p.limits.TimeoutS, 300), "compile_timeout": 300,
	})
	testenv.Must(t, err)
	response, err := http.Post(stack.URL+"/sandboxfusion/"+stack.Token+"/run_code?start_within_s=600", "application/json", bytes.NewReader(body))
	testenv.Must(t, err)
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	testenv.Must(t, err)
	var reply sandboxfusion.RunCodeReply
	testenv.Must(t, json.Unmarshal(body, &reply))
	build, ran := reply.CompileResult, reply.RunResult
	if ran == nil && build != nil && build.ReturnCode != nil && reply.Status == "Failed" {
		return result{buildFailed: true, stderr: build.Stderr}
	}
	if ran == nil || ran.ReturnCode == nil || (reply.Status == "Success") != (*ran.ReturnCode == 0) {
		t.Fatalf("got HTTP %d, %.2000s", response.StatusCode, body)
	}
	return result{stdout: ran.Stdout, stderr: ran.Stderr, exitCode: *ran.ReturnCode}
}
