//go:build linux

package judge

import (
	"context"
	"io"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
)

const stageTimeout = 5 * time.Minute

// Cell is where a job's steps run. The plan's first step is staged in it, which
// means that its files and limits are in place and it has not started.
type Cell interface {
	// Restage stages a later step, which gets the files that the first one left.
	Restage(context.Context, *runner.Job) error
	// RunBuild and RunProgram run the staged step. An error means that its outcome is unknown.
	RunBuild(context.Context, runner.Streams) (runner.Outcome, error)
	RunProgram(context.Context, runner.Streams) (runner.Outcome, error)
	// Files returns the files that the last step left.
	Files() runner.Files
}

// Result combines the outcomes of a job's steps.
type Result struct {
	// Outcome has the status and exit of the step that decides the job, and what all
	// runs of the program used.
	Outcome runner.Outcome
	Report  api.Report
	// Tally is nil unless the job has cases or tests.
	Tally *queue.Tally
}

// Run builds the program if it needs that, and then runs it once, once for each case, or under pytest.
// Only a job without cases writes to stdout and stderr. Other output goes into the report. checkers
// may be nil for a job that has no checker or interactor.
//
// An error means that the job's outcome is unknown. The result then has the steps that ended.
func Run(ctx context.Context, plan Plan, cell Cell, checkers *Checkers, stdout, stderr io.Writer) (result Result, err error) {
	p := program{plan: plan, cell: cell}
	output := runner.Streams{Stdout: stdout, Stderr: stderr}
	if plan.Spec.Tests != nil {
		return runTests(ctx, p, output)
	}
	if cases := len(plan.Spec.Cases); cases > 0 {
		result.Report.Cases = []api.CaseResult{}
		result.Tally = &queue.Tally{Cases: cases, Verdict: api.VerdictBuildError, Score: new(0.0)}
	}
	if plan.builds() {
		if built, err := p.build(ctx, &result); !built {
			return result, err
		}
	}
	if len(plan.Spec.Cases) > 0 {
		err = runCases(ctx, p, checkers, &result)
		return result, err
	}
	if plan.builds() {
		if err := restage(ctx, cell, plan.program(plan.Limits())); err != nil {
			return result, err
		}
	}
	result.Outcome, err = p.run(ctx, plan.Spec.Stdin, output)
	result.Report.Evaluation = result.Outcome.Evaluation
	return result, err
}

// program is a job's program in its cell.
type program struct {
	plan Plan
	cell Cell
}

func (p program) build(ctx context.Context, result *Result) (built bool, err error) {
	output := newStepOutput(p.plan.buildLimits().OutputBytes, api.MaxCasesOutput, p.plan.Spec.Keep)
	outcome, err := p.cell.RunBuild(ctx, p.merged(output.streams()))
	if err != nil {
		return false, err
	}
	result.Report.Build = new(output.step(outcome))
	result.Outcome = runner.Outcome{Status: api.StatusFailed, ExitCode: outcome.ExitCode, Signal: outcome.Signal}
	if outcome.Status == api.StatusCanceled {
		result.Outcome.Status = api.StatusCanceled
	}
	return outcome.Status == api.StatusSucceeded, nil
}

// run runs the staged step. stdin may be nil.
func (p program) run(ctx context.Context, stdin *queue.Content, streams runner.Streams) (runner.Outcome, error) {
	if stdin != nil {
		content, err := p.plan.Inputs.Open(stdin)
		if err != nil {
			return runner.Outcome{}, err
		}
		defer content.Close()
		streams.Stdin, streams.StdinBytes = content, p.plan.Inputs.Size(stdin)
	}
	return p.cell.RunProgram(ctx, p.merged(streams))
}

// merged sends stderr to stdout if the job asks for that.
func (p program) merged(streams runner.Streams) runner.Streams {
	if p.plan.Spec.MergeStderr {
		streams.Stderr = nil
	}
	return streams
}

// uninterrupted is for calls that move files in a sandbox. A cancel would leave that in an unknown state.
func uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), stageTimeout)
}

type restager interface {
	Restage(context.Context, *runner.Job) error
}

func restage(ctx context.Context, where restager, step *runner.Job) error {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	return where.Restage(ctx, step)
}
