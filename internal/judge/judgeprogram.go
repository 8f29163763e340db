//go:build linux

package judge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/template"
)

const (
	// judgeWorkdir has the source of a checker or an interactor. All that its build leaves below /tmp is kept.
	judgeWorkdir = "/tmp/sandq-checker"
	// maxBuildMessageBytes bounds what is shown of a build that failed.
	maxBuildMessageBytes = 8 << 10
)

// crashes match what each runtime prints for an error that nothing caught. It then exits with 1 or 2,
// as a testlib checker does to reject an answer.
var crashes = map[string]*regexp.Regexp{
	"python":     regexp.MustCompile(`(?m)^  File "[^"]+", line \d+`),
	"javascript": regexp.MustCompile(`(?m)^Node\.js v\d+\S*\s*\z`),
	"java":       regexp.MustCompile(`(?m)^(Exception in thread "main" |Error: (Main method|Could not find or load main class))`),
	"go":         regexp.MustCompile(`(?m)^goroutine \d+ .*\[.+\]:$`),
	"bash":       regexp.MustCompile(`(?m)^main\.sh: line \d+: (syntax error|.*: unbound variable)`),
}

// threadCrash is what Java and Python print when a thread other than the first crashes. They then exit with 0.
var threadCrash = regexp.MustCompile(`(?m)^Exception in thread `)

// buildFailure is a checker or an interactor that does not build.
type buildFailure string

func (f buildFailure) Error() string { return string(f) }

// judgeProgram is a checker or an interactor in its own sandbox. It has the template's user and
// variables, and nothing that the job sets for its own program.
type judgeProgram struct {
	// role is "checker" or "interactor".
	role    string
	plan    Plan
	spec    *queue.JudgeProgram
	sandbox Sandbox
}

func (j *judgeProgram) languageName() string { return cmp.Or(j.spec.Language, api.DefaultLanguage) }

func (j *judgeProgram) language() template.Language {
	return j.plan.Template.Languages[j.languageName()]
}

func (j *judgeProgram) limits() api.Limits { return judgeLimits(j.plan.Template, j.spec) }

func judgeLimits(t *template.Template, spec *queue.JudgeProgram) api.Limits {
	usual := t.BuildLimits
	usual.TimeoutS, usual.MemoryMB = 20, 1024
	withinCeiling := func(limit, ceiling float64) float64 { return math.Min(limit, cmp.Or(ceiling, limit)) }
	return spec.Limits.Or(usual.Combine(t.MaxLimits, withinCeiling))
}

// buildKey is the same for all jobs whose builds would give the same files.
func (j *judgeProgram) buildKey(tenant, imageDigest string) string {
	s := j.spec
	return api.Digest(codec.MustMarshal([]any{tenant, imageDigest, j.plan.Spec.Revision, j.languageName(), s.BuildFlags, s.Code, s.Files}))
}

func (j *judgeProgram) step(command, arguments []string, limits api.Limits, files []runner.File) *runner.Job {
	t, language := j.plan.Template, j.language()
	argv := slices.Concat(template.Expand(command, language.File, t.EffectiveLimits(limits)), arguments)
	env := map[string]string{}
	maps.Copy(env, language.Env)
	maps.Copy(env, t.Env)
	return &runner.Job{
		Tenant:  j.plan.Tenant,
		Command: func(string) []string { return argv }, Files: files, Env: env, User: t.User, Workdir: judgeWorkdir, Limits: limits, Buffered: true,
	}
}

// install gives the sandbox the program, which it builds unless the cache has that build.
func (j *judgeProgram) install(ctx context.Context, builds *BuildCache, key string) error {
	files := append(j.plan.files(j.spec.Files), j.plan.file(j.language().File, 0o644, &j.spec.Code))
	if len(j.language().Build) > 0 {
		built, mine, err := builds.get(ctx, key, func(into *build) error { return j.build(ctx, files, into) })
		switch {
		case err != nil:
			return err
		case built.failure != "":
			return buildFailure(fmt.Sprintf("the %s does not build: %s", j.role, built.failure))
		case mine:
			return nil
		}
		files = built.files
	}
	return j.stage(ctx, j.step(j.language().Run, nil, j.limits(), files))
}

func (j *judgeProgram) stage(ctx context.Context, step *runner.Job) error {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	err := j.sandbox.Stage(ctx, step)
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return buildFailure(fmt.Sprintf("the %s cannot be set up: %s", j.role, refusal.Message))
	}
	return err
}

func (j *judgeProgram) build(ctx context.Context, sources []runner.File, into *build) error {
	limits := j.plan.Template.BuildLimits
	if err := j.stage(ctx, j.step(j.language().Build, j.spec.BuildFlags, limits, sources)); err != nil {
		return err
	}
	output := newStepOutput(maxBuildMessageBytes, math.MaxInt64, api.KeepHead)
	outcome, err := j.sandbox.Run(ctx, runner.Streams{Stdout: &output.stdout})
	switch {
	case err != nil:
		return err
	case outcome.Status == api.StatusCanceled:
		return errCanceled
	case outcome.Status != api.StatusSucceeded:
		into.failure = clip(fmt.Sprintf("its build %s\n%s", describeEnd(outcome), output.stdout.head), maxBuildMessageBytes)
		into.temporary = outcome.Status == api.StatusTimedOut
		return nil
	}
	// A language's variables name its caches, such as Go's, which the program does not need.
	caches := slices.Collect(maps.Values(j.language().Env))
	return into.collect(ctx, j.sandbox.Files(), func(name string) bool {
		return !slices.ContainsFunc(caches, func(cache string) bool {
			return strings.HasPrefix(cache, "/tmp/") && strings.HasPrefix(name, cache+"/")
		})
	})
}

// stageCase makes a fresh cell that has a case's input and answer, and any files that are given.
func (j *judgeProgram) stageCase(ctx context.Context, c *queue.Case, limits api.Limits, files ...runner.File) error {
	protocol, empty := j.protocol(), new(queue.Content)
	files = append(files, j.plan.file(inputPath, 0o644, cmp.Or(c.Stdin, empty)), j.plan.file(answerPath, 0o644, cmp.Or(c.Expected, empty)))
	if protocol.hasFeedback {
		files = append(files, j.plan.file(feedbackDir+".keep", 0o644, empty)) // which makes the folder
	}
	return restage(ctx, j.sandbox, j.step(j.language().Run, slices.Concat(protocol.argv, j.spec.Argv), limits, files))
}

// run runs the staged case, and returns the program's ruling.
func (j *judgeProgram) run(ctx context.Context, streams runner.Streams) (ruling, error) {
	output := newStepOutput(4*maxMessageBytes, math.MaxInt64, api.KeepEnds)
	streams.Stdout, streams.Stderr = &output.stdout, &output.stderr
	outcome, err := j.sandbox.Run(ctx, streams)
	if err != nil || outcome.Status == api.StatusCanceled {
		return ruling{}, err
	}
	stdout, _ := output.stdout.bytes()
	stderr, _ := output.stderr.bytes()
	answer := judgeAnswer{
		role: j.role, outcome: outcome, said: cmp.Or(strings.TrimSpace(string(stderr)), strings.TrimSpace(string(stdout))), maxScore: cmp.Or(j.spec.MaxScore, 1),
	}
	crash := crashes[j.languageName()]
	switch {
	case outcome.Status == api.StatusTimedOut:
		timedOut := answer.fault()
		timedOut.final = true // every further case might take as long
		return timedOut, nil
	case outcome.Status == api.StatusOutOfMemory, outcome.Signal != 0:
		return answer.fault(), nil
	case slices.Contains([]int{1, 2}, outcome.ExitCode) && crash != nil && crash.Match(stderr), outcome.ExitCode == 0 && threadCrash.Match(stderr):
		return rule(api.VerdictCheckerError, "the %s crashed: %s", j.role, answer.said), nil
	}
	if j.protocol().hasFeedback {
		if answer.feedback, err = readFeedback(ctx, j.sandbox.Files()); err != nil {
			return ruling{}, err
		}
	}
	return j.protocol().read(answer), nil
}

func (j *judgeProgram) protocol() protocol {
	if j.spec.Protocol == api.ProtocolKattis {
		return kattis
	}
	return testlib
}
