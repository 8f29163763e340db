//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
)

var maxTasks = pflag.Uint("tasks", 0, "languages: take only the first `N` tasks of each set (default: all)")

const taskTimeout = time.Minute

// taskSet is one language of HumanEval-X.
type taskSet struct {
	language, file string
	// preamble comes before each prompt, and control stands in for its solution.
	preamble, control string
	// silent says that a program passes by printing nothing, as a failed assertion exits 0.
	silent bool
}

var taskSets = []taskSet{
	{language: "javascript", file: "humaneval_js.jsonl", control: "}\n", silent: true},
	{language: "cpp", file: "humaneval_cpp.jsonl", control: "return {};\n}\n",
		preamble: "#include <stdlib.h>\n#include <stdio.h>\n#include <math.h>\n#include <algorithm>\n#include <climits>\n" +
			"#include <cstring>\n#include <iostream>\n#include <string>\n#include <vector>\n"},
	{language: "java", file: "humaneval_java.jsonl", control: "throw new UnsupportedOperationException();\n}\n}\n"},
}

func (set taskSet) program(t task, body string) string {
	return set.preamble + t.Prompt + body + "\n" + t.Test
}

func (set taskSet) passes(o outcome) bool { return o.succeeded && (!set.silent || o.output == "") }

// judges runs programs with the same toolchain, in a sandbox and without one.
type judges struct {
	stack    *stack
	host     *bare
	template template.Template
}

// benchLanguages checks that a sandbox changes no verdict.
func benchLanguages(ctx context.Context, b *bench) error {
	all, err := template.Load("")
	if err != nil {
		return err
	}
	j := judges{template: all[template.Polyglot]}
	if j.host, err = b.openBare(ctx, j.template); err != nil {
		return err
	}
	if j.stack, err = b.startStack(ctx); err != nil {
		return err
	}
	if err := j.stack.awaitTemplate(ctx, template.Polyglot); err != nil {
		return err
	}
	for _, set := range taskSets {
		if err := b.compareSet(ctx, j, set); err != nil {
			return fmt.Errorf("%s: %w", set.language, err)
		}
	}
	return nil
}

func (b *bench) compareSet(ctx context.Context, j judges, set taskSet) error {
	tasks, err := b.readTasks(set.file)
	if err != nil {
		return err
	}
	if n := int(*maxTasks); n > 0 && n < len(tasks) {
		b.note("%s: only %d of the %d tasks were run", set.language, n, len(tasks))
		tasks = tasks[:n]
	}
	type verdicts struct{ ours, bare, control, bareControl bool }
	got := make([]verdicts, len(tasks))
	_, err = each(ctx, cores, len(tasks), func(ctx context.Context, i int) (err error) {
		t, v := tasks[i], &got[i]
		if v.ours, err = j.inSandbox(ctx, set, t, t.Solution); err != nil {
			return err
		}
		if v.bare, err = j.withoutSandbox(ctx, set, t, t.Solution); err != nil {
			return err
		}
		if v.control, err = j.inSandbox(ctx, set, t, set.control); err == nil && v.control {
			v.bareControl, err = j.withoutSandbox(ctx, set, t, set.control)
		}
		return err
	})
	if err != nil {
		return err
	}
	count := func(what string, holds func(verdicts) bool) int {
		var ids []string
		for i, v := range got {
			if holds(v) {
				ids = append(ids, tasks[i].ID)
			}
		}
		if len(ids) > 0 {
			b.note("%s: %s", what, strings.Join(ids, " "))
		}
		return len(ids)
	}
	differ := count("A sandbox CHANGES the verdict of", func(v verdicts) bool { return v.ours != v.bare })
	failing := count("Solutions that fail without a sandbox", func(v verdicts) bool { return !v.bare })
	blind := count("Tests that pass a control without a sandbox too, and so check nothing", func(v verdicts) bool { return v.bareControl })
	missed := count("Controls that pass ONLY in a sandbox", func(v verdicts) bool { return v.control && !v.bareControl })
	n := len(tasks)
	b.all(set.language+", verdicts as without a sandbox", n-differ, n)
	b.all(set.language+", controls that fail", n-blind-missed, n-blind)
	if failing+blind > n/2 {
		return fmt.Errorf("without a sandbox, %d of %d solutions fail and %d controls pass, so the comparison shows nothing", failing, n, blind)
	}
	return nil
}

func (j judges) inSandbox(ctx context.Context, set taskSet, t task, body string) (passed bool, err error) {
	job, err := j.stack.judge(ctx, api.JobRequest{
		Name: t.ID, Template: j.template.Name, Language: set.language, Code: new(set.program(t, body)), Limits: api.Limits{TimeoutS: taskTimeout.Seconds()},
	})
	if err != nil {
		return false, err
	}
	return set.passes(outcome{succeeded: job.Status == api.StatusSucceeded, output: job.Stdout + job.Stderr}), nil
}

// withoutSandbox takes the template's own commands, but what they keep in /tmp goes to the program's folder.
func (j judges) withoutSandbox(ctx context.Context, set taskSet, t task, body string) (passed bool, err error) {
	language := j.template.Languages[set.language]
	dir, err := j.host.save(language.File, set.program(t, body))
	got := outcome{succeeded: true}
	for _, command := range [][]string{language.Build, language.Run} {
		if err == nil && got.succeeded && len(command) > 0 {
			argv := template.Expand(command, language.File, j.template.Limits)
			for i := range argv {
				argv[i] = strings.ReplaceAll(argv[i], "/tmp/", dir+"/")
			}
			got, err = j.host.run(ctx, dir, slices.Insert(argv, 0, "/usr/bin/env")...)
		}
	}
	return set.passes(got), err
}
