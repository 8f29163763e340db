//go:build linux

package worker

import (
	"cmp"
	"maps"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/template"
)

// scriptPath holds a shell script that is too long to be an argument.
const scriptPath = "/tmp/sandq-job.sh"

// describe lays a job's spec over its template.
func describe(ready *readyJob) *runner.Job {
	spec, t := ready.spec, &ready.revision.Template
	command := &runner.Job{
		Env: map[string]string{}, User: cmp.Or(spec.User, t.User), Workdir: t.Workdir, Cwd: spec.Cwd, Limits: ready.limits,
		Command: func(string) []string { return spec.Argv },
	}
	maps.Copy(command.Env, t.Env)
	maps.Copy(command.Env, spec.Env)
	for i := range spec.Files {
		file := &spec.Files[i]
		command.Files = append(command.Files, ready.inputs.file(file.Path, file.Mode, &file.Content))
	}
	switch {
	case spec.Code != nil:
		language := t.Languages[cmp.Or(spec.Language, api.DefaultLanguage)]
		command.Program = new(ready.inputs.file(language.File, 0o644, spec.Code))
		command.Command = func(program string) []string { return expand(language.Run, program) }
	case spec.Shell != nil:
		shell := []string{"bash"}
		if spec.Login {
			shell = append(shell, "-l")
		}
		command.Fallback = "sh"
		if spec.Shell.Blob == "" {
			command.Command = func(string) []string { return append(shell, "-c", "--", string(spec.Shell.Data)) }
		} else {
			command.Program = new(ready.inputs.file(scriptPath, 0o644, spec.Shell))
			command.Command = func(program string) []string { return append(shell, program) }
		}
	}
	return command
}

func expand(command []string, program string) []string {
	argv := make([]string, len(command))
	for i, word := range command {
		argv[i] = strings.ReplaceAll(word, template.FilePlaceholder, program)
	}
	return argv
}
