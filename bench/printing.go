//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/template"
)

const (
	printedLines    = 500_000
	printingProgram = "for i in range(500000): print(i, i)\n"
)

// benchPrinting measures the CPU time that a program is charged for many small prints.
func benchPrinting(ctx context.Context, b *bench) error {
	host, err := b.openBare(ctx, template.Default())
	if err != nil {
		return err
	}
	dir, err := host.save("main.py", printingProgram)
	if err != nil {
		return err
	}
	s, err := b.startStack(ctx)
	if err != nil {
		return err
	}
	var expected strings.Builder
	for i := range printedLines {
		fmt.Fprintln(&expected, i, i)
	}
	plain := api.JobRequest{Code: new(printingProgram), Limits: api.Limits{OutputBytes: int64(expected.Len())}}
	judged := plain
	judged.Cases = []api.Case{{Expected: new(expected.String())}}

	withoutSandbox := func() (float64, error) {
		got, err := host.run(ctx, dir, "/bin/sh", "-c", "exec python3 main.py >file")
		if err == nil && !got.succeeded {
			err = fmt.Errorf("it fails without a sandbox: %s", got.output)
		}
		return milliseconds(got.cpu), err
	}
	for _, way := range []struct {
		name   string
		run    func() (*api.Job, error)
		target *target
	}{
		{"as a case", func() (*api.Job, error) { return s.Run(ctx, judged) }, atMost(1.5)},
		{"as a batch's row", func() (*api.Job, error) { return s.runAsRow(ctx, plain) }, atMost(1.5)},
		{"through /run_code", func() (*api.Job, error) { return s.runCode(ctx, printingProgram) }, atMost(1.5)},
		{"with live output", func() (*api.Job, error) { return s.Run(ctx, plain) }, nil},
	} {
		ours, baseline, err := b.alternate(func() (float64, error) {
			job, err := way.run()
			if err != nil {
				return 0, err
			}
			if job.Status != api.StatusSucceeded {
				return 0, fmt.Errorf("job %s is %s", job.ID, job.Status)
			}
			return job.CPUMS, nil
		}, withoutSandbox)
		if err != nil {
			return err
		}
		b.add(row{what: "CPU for 500,000 prints, " + way.name, unit: " ms", ours: ours, against: "bare python3, to a file", baseline: baseline, target: way.target})
	}
	return nil
}

// runAsRow runs a job as the only row of a batch.
func (s *stack) runAsRow(ctx context.Context, request api.JobRequest) (*api.Job, error) {
	batch, err := s.CreateBatch(ctx, api.BatchRequest{})
	if err != nil {
		return nil, err
	}
	rows := func(yield func(api.BatchRow, error) bool) { yield(api.BatchRow{Line: 1, Job: request}, nil) }
	if err := s.AppendBatch(ctx, batch.ID, rows); err != nil {
		return nil, err
	}
	if _, err := s.CloseBatch(ctx, batch.ID); err != nil {
		return nil, err
	}
	for job, err := range s.BatchResults(ctx, batch.ID, client.ResultOptions{}) {
		return job, err
	}
	return nil, fmt.Errorf("batch %s has no result", batch.ID)
}

// runCode runs a Python program through the SandboxFusion route, and returns the job that this made.
func (s *stack) runCode(ctx context.Context, code string) (*api.Job, error) {
	body, err := json.Marshal(map[string]string{"code": code, "language": "python"})
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/sandboxfusion/"+s.token+"/run_code", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("/run_code answered %s", response.Status)
	}
	var reply struct {
		JobID string `json:"job_id"`
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		return nil, err
	}
	return s.Get(ctx, reply.JobID)
}
