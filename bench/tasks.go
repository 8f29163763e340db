//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandq/sandq/api"
)

// task is a record of HumanEval or HumanEval-X.
type task struct {
	ID         string `json:"task_id"`
	Prompt     string `json:"prompt"`
	Solution   string `json:"canonical_solution"`
	Test       string `json:"test"`
	EntryPoint string `json:"entry_point"`
}

func (b *bench) readTasks(name string) (tasks []task, err error) {
	file, err := os.Open(filepath.Join(b.data, name))
	if err != nil {
		return nil, fmt.Errorf("%w; docs/performance.md says what --data must hold", err)
	}
	defer file.Close()
	for records := json.NewDecoder(file); records.More(); {
		var t task
		if err := records.Decode(&t); err != nil {
			return nil, fmt.Errorf("read record %d of %s: %w", len(tasks)+1, file.Name(), err)
		}
		tasks = append(tasks, t)
	}
	if len(tasks) == 0 {
		return nil, fmt.Errorf("%s has no records", file.Name())
	}
	return tasks, nil
}

// judge runs a job that may fail, but must get a verdict on its program.
func (s *stack) judge(ctx context.Context, request api.JobRequest) (*api.Job, error) {
	job, err := s.Run(ctx, request)
	if err == nil && !job.Status.Verdict() {
		return nil, fmt.Errorf("%s is %s: %s", request.Name, job.Status, fmt.Sprint(job.Error))
	}
	return job, err
}
