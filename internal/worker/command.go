//go:build linux

package worker

import (
	"cmp"
	"maps"
	"math"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/template"
)

// scriptPath holds a shell script that is too long to be an argument.
const scriptPath = "/tmp/sandq-job.sh"

// language returns how to run the job's code. It is empty for a job without code.
func (r *readyJob) language() template.Language {
	if r.spec.Code == nil {
		return template.Language{}
	}
	return r.revision.Template.Languages[cmp.Or(r.spec.Language, api.DefaultLanguage)]
}

func (r *readyJob) builds() bool { return len(r.language().Build) > 0 }

func (r *readyJob) expand(command []string, program string, limits api.Limits) []string {
	return template.Expand(command, program, r.revision.Template.EffectiveLimits(limits))
}

// buildLimits has room for the job's files, which are staged on the build's disk.
func (r *readyJob) buildLimits() api.Limits {
	limits := r.spec.BuildLimits.Or(r.revision.Template.BuildLimits)
	limits.DiskMB = max(limits.DiskMB, r.limits.DiskMB)
	if r.spec.Session != "" {
		limits.CPUs, limits.MemoryMB = r.limits.CPUs, r.limits.MemoryMB
	}
	return limits
}

// peakLimits is the most that any step of the job may use.
func (r *readyJob) peakLimits() api.Limits {
	peak := r.limits
	if r.builds() {
		peak = peak.Combine(r.buildLimits(), math.Max)
	}
	for _, c := range r.spec.Cases {
		peak = peak.Combine(c.Limits.Or(r.limits), math.Max)
	}
	return peak
}

// first returns the job's first step, with all its files.
func (r *readyJob) first() *runner.Job {
	job, language := r.command(r.limits), r.language()
	if r.builds() {
		job.Limits, job.Terminal = r.buildLimits(), nil
		job.Command = func(program string) []string { return r.expand(language.Build, program, job.Limits) }
	}
	if r.spec.Snapshot != "" {
		job.Snapshot = new(r.inputs.file("", 0, &queue.Content{Blob: r.spec.Snapshot}))
	}
	job.Paths = r.spec.Paths
	for i := range r.spec.Files {
		file := &r.spec.Files[i]
		job.Files = append(job.Files, r.inputs.file(file.Path, file.Mode, &file.Content))
	}
	return job
}

// command lays a job's spec over its template.
func (r *readyJob) command(limits api.Limits) *runner.Job {
	spec, t, language := r.spec, &r.revision.Template, r.language()
	job := &runner.Job{
		Env: map[string]string{}, User: cmp.Or(spec.User, t.User), Workdir: t.Workdir, Cwd: spec.Cwd, Limits: limits,
		Command: func(string) []string { return spec.Argv }, Background: spec.Background, Terminal: spec.Terminal,
		Buffered: spec.Buffered || len(spec.Cases) > 0,
	}
	if spec.Terminal != nil {
		job.Env["TERM"] = "xterm-256color"
	}
	for _, env := range []map[string]string{language.Env, t.Env, spec.Env} {
		maps.Copy(job.Env, env)
	}
	switch {
	case spec.Code != nil:
		job.Program = new(r.inputs.file(language.File, 0o644, spec.Code))
		job.Command = func(program string) []string { return r.expand(language.Run, program, limits) }
	case spec.Shell != nil:
		shell := []string{"bash"}
		if spec.Login {
			shell = append(shell, "-l")
		}
		job.Fallback = "sh"
		if spec.Shell.Blob == "" {
			job.Command = func(string) []string { return append(shell, "-c", "--", string(spec.Shell.Data)) }
		} else {
			job.Program = new(r.inputs.file(scriptPath, 0o644, spec.Shell))
			job.Command = func(program string) []string { return append(shell, program) }
		}
	}
	return job
}
