//go:build linux

// Package judge turns a job into steps, runs them in a cell, and gives the program its
// verdict. A step is one process: the build, the program, or one case. Answers are compared on
// the worker, or by a checker in a sandbox of its own.
package judge

import (
	"cmp"
	"context"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/template"
)

// scriptPath holds a shell script that is too long to be an argument.
const scriptPath = "/tmp/sandq-job.sh"

// Inputs gives the content that a job names, whether it is inline or a blob.
type Inputs interface {
	Open(*queue.Content) (io.ReadCloser, error)
	Read(*queue.Content) ([]byte, error)
	Size(*queue.Content) int64
}

// Plan lays a job over its template, and so knows the command and the limits of each step.
type Plan struct {
	Tenant   string
	Spec     *queue.Spec
	Template *template.Template
	Inputs   Inputs
}

// Limits returns those of the program.
func (p Plan) Limits() api.Limits {
	limits := p.Spec.Limits.Or(p.Template.Limits)
	if p.Spec.Background { // it has no timeout unless it asks for one
		limits.TimeoutS = p.Spec.Limits.TimeoutS
	}
	return limits
}

// PeakLimits returns the most that any step may use.
func (p Plan) PeakLimits() api.Limits {
	limits := p.Limits()
	peak := limits
	if p.builds() {
		peak = peak.Combine(p.buildLimits(), math.Max)
	}
	for _, c := range p.Spec.Cases {
		peak = peak.Combine(c.Limits.Or(limits), math.Max)
	}
	programMB := peak.MemoryMB
	for _, spec := range p.Spec.JudgePrograms() {
		peak = peak.Combine(judgeLimits(p.Template, spec), math.Max)
		if len(p.Template.Languages[spec.Language].Build) > 0 {
			peak = peak.Combine(p.Template.BuildLimits, math.Max)
		}
	}
	if p.Spec.Interactor != nil { // it runs beside the program
		peak.MemoryMB = max(peak.MemoryMB, programMB+judgeLimits(p.Template, p.Spec.Interactor).MemoryMB)
	}
	return peak
}

// FirstStep returns the build, or else the program, with all the job's files.
func (p Plan) FirstStep() (*runner.Job, error) {
	step := p.program(p.Limits())
	if p.builds() {
		step.Limits, step.Terminal = p.buildLimits(), nil
		step.Command = withArguments(p.expand(p.language().Build, step.Limits), p.Spec.BuildFlags)
	}
	if p.Spec.Call != "" {
		harness, err := p.callHarness()
		if err != nil {
			return nil, err
		}
		step.Program = new(p.file(p.language().File, 0o644, &queue.Content{Data: harness}))
	}
	if p.Spec.Snapshot != "" {
		step.Snapshot = new(p.file("", 0, &queue.Content{Blob: p.Spec.Snapshot}))
	}
	step.Paths, step.Files = p.Spec.Paths, p.files(p.Spec.Files)
	return step, nil
}

// FirstStepInSession is FirstStep, but gives code to the session's interpreter if its language has one.
func (p Plan) FirstStepInSession() (*runner.Job, error) {
	step, err := p.FirstStep()
	interpreter := p.language().Interpreter
	if err != nil || len(interpreter) == 0 || p.Spec.Background || p.Spec.Parallel || p.Spec.Tests != nil {
		return step, err
	}
	code, err := p.Inputs.Read(p.Spec.Code)
	step.Program, step.Python = nil, &runner.Python{Interpreter: interpreter, Code: code}
	return step, err
}

// caseStep returns the program with what a case adds to it.
func (p Plan) caseStep(c *queue.Case, limits api.Limits) *runner.Job {
	step := p.program(limits)
	arguments := c.Argv
	if script := p.Spec.Shell; script != nil && script.Blob == "" && len(arguments) > 0 {
		arguments = slices.Concat([]string{"bash"}, arguments) // after -c, the first is $0
	}
	step.Command = withArguments(step.Command, arguments)
	maps.Copy(step.Env, c.Env)
	step.Paths, step.Files = p.Spec.Paths, p.files(c.Files)
	return step
}

func withArguments(command func(path string) []string, arguments []string) func(path string) []string {
	return func(path string) []string { return slices.Concat(command(path), arguments) }
}

// Warm returns how a job outside a session may be a fork of a warm interpreter, or nil. The
// interpreter is more trusted than a job, so it never comes from a job's own image.
// If it does not start, failed gets the reason.
func (p Plan) Warm(failed func(reason string)) *runner.Warm {
	mayBePython := (p.Spec.Code != nil || p.Spec.Tests != nil || len(p.Spec.Argv) >= 2) && !p.builds()
	if !mayBePython || len(p.Template.Preload) == 0 || p.Spec.Cold || p.Spec.Image != "" {
		return nil
	}
	emptyProgram := Plan{Spec: &queue.Spec{Code: &queue.Content{}}, Template: p.Template, Inputs: p.Inputs}
	hidden, preload := p.Template.SplitPreload()
	if p.Spec.Tests != nil {
		// Such jobs have sandboxes of their own. Where pytest cannot be preloaded, they start as usual.
		preload, failed = slices.Concat(preload, []string{"hmac", "pytest"}), func(string) {}
	}
	return &runner.Warm{Model: emptyProgram.program(p.Template.Limits), Hidden: hidden, Preload: preload, Failed: failed}
}

// language is empty for a job without code or tests.
func (p Plan) language() template.Language {
	if p.Spec.Code == nil && p.Spec.Tests == nil {
		return template.Language{}
	}
	return p.Template.Languages[cmp.Or(p.Spec.Language, api.DefaultLanguage)]
}

func (p Plan) builds() bool { return len(p.language().Build) > 0 }

// buildLimits has room for the job's files, which are staged on the build's disk.
func (p Plan) buildLimits() api.Limits {
	own := p.Limits()
	limits := p.Spec.BuildLimits.Or(p.Template.BuildLimits)
	limits.DiskMB = max(limits.DiskMB, own.DiskMB)
	if p.Spec.Session != "" {
		limits.CPUs, limits.MemoryMB = own.CPUs, own.MemoryMB
	}
	return limits
}

// program returns the step that runs the job's program, without the job's files.
func (p Plan) program(limits api.Limits) *runner.Job {
	spec, t, language := p.Spec, p.Template, p.language()
	step := &runner.Job{
		Tenant: p.Tenant,
		Env:    map[string]string{}, User: cmp.Or(spec.User, t.User), Workdir: t.Workdir, Cwd: spec.Cwd, Limits: limits,
		Background: spec.Background, Parallel: spec.Parallel, Terminal: spec.Terminal, Buffered: spec.Buffered || len(spec.Cases) > 0,
	}
	if spec.Terminal != nil {
		step.Env["TERM"] = "xterm-256color"
	}
	for _, env := range []map[string]string{language.Env, t.Env, spec.Env} {
		maps.Copy(step.Env, env)
	}
	switch {
	case spec.Tests != nil:
		step.Program = new(p.file(language.File, 0o644, &queue.Content{Data: pytestHarness}))
		step.Command = p.expand(language.Run, limits)
	case spec.Code != nil:
		step.Program = new(p.file(language.File, 0o644, spec.Code))
		step.Command = p.expand(language.Run, limits)
	case spec.Shell != nil:
		p.useShell(step)
	default:
		step.Command = func(string) []string { return spec.Argv }
	}
	return step
}

func (p Plan) useShell(step *runner.Job) {
	shell := []string{"bash"}
	if p.Spec.Login {
		shell = append(shell, "-l")
	}
	step.Fallback = "sh"
	if script := p.Spec.Shell; script.Blob == "" {
		step.Command = func(string) []string { return append(shell, "-c", "--", string(script.Data)) }
	} else {
		step.Program = new(p.file(scriptPath, 0o644, script))
		step.Command = func(path string) []string { return append(shell, path) }
	}
}

// expand fills in a language's command, once the name of the program's file is known.
func (p Plan) expand(command []string, limits api.Limits) func(path string) []string {
	return func(path string) []string { return template.Expand(command, path, p.Template.EffectiveLimits(limits)) }
}

func (p Plan) files(stored []queue.File) (files []runner.File) {
	for i, file := range stored {
		files = append(files, p.file(file.Path, file.Mode, &stored[i].Content))
	}
	return files
}

func (p Plan) file(path string, mode uint32, content *queue.Content) runner.File {
	open := func(context.Context) (io.ReadCloser, error) { return p.Inputs.Open(content) }
	return runner.File{Path: path, Mode: mode, Size: p.Inputs.Size(content), Open: open}
}
