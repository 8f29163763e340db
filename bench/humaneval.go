//go:build linux

package main

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
)

func pythonProgram(t task, body string) string {
	return t.Prompt + body + "\n" + t.Test + "\ncheck(" + t.EntryPoint + ")\n"
}

// benchHumanEval checks the verdicts on real programs, and measures their rate.
func benchHumanEval(ctx context.Context, b *bench) error {
	tasks, err := b.readTasks("HumanEval.jsonl")
	if err != nil {
		return err
	}
	host, err := b.openBare(ctx, template.Default())
	if err != nil {
		return err
	}
	s, err := b.startStack(ctx)
	if err != nil {
		return err
	}
	request := func(t task, body string) api.JobRequest {
		return api.JobRequest{Name: t.ID, Code: new(pythonProgram(t, body))}
	}
	count := func(what string, want api.Status, body func(task) string) error {
		var n atomic.Int64
		_, err := each(ctx, callers, len(tasks), func(ctx context.Context, i int) error {
			job, err := s.judge(ctx, request(tasks[i], body(tasks[i])))
			if err == nil && job.Status == want {
				n.Add(1)
			} else if err == nil {
				b.log.Warn("a wrong verdict", "task", job.Name, "status", job.Status, "want", want, "stderr", job.Stderr)
			}
			return err
		})
		b.all(what, int(n.Load()), len(tasks))
		return err
	}
	if err := count("HumanEval, solutions that succeed", api.StatusSucceeded, func(t task) string { return t.Solution }); err != nil {
		return err
	}
	if err := count("HumanEval, controls that fail", api.StatusFailed, func(task) string { return "    pass\n" }); err != nil {
		return err
	}

	dirs := make([]string, len(tasks))
	for i, t := range tasks {
		if dirs[i], err = host.save("main.py", pythonProgram(t, t.Solution)); err != nil {
			return err
		}
	}
	ours, baseline, err := b.alternate(func() (float64, error) {
		return each(ctx, callers, len(tasks), func(ctx context.Context, i int) error { return s.succeed(ctx, request(tasks[i], tasks[i].Solution)) })
	}, func() (float64, error) {
		return each(ctx, cores, len(tasks), func(ctx context.Context, i int) error {
			got, err := host.run(ctx, dirs[i], "/usr/bin/python3", "main.py")
			if err == nil && !got.succeeded {
				return fmt.Errorf("%s fails without a sandbox: %s", tasks[i].ID, got.output)
			}
			return err
		})
	})
	if err == nil {
		b.add(row{what: "HumanEval, sustained", unit: "/s", ours: ours, against: "bare python3", baseline: baseline, target: atLeast(1.5)})
	}
	return err
}
