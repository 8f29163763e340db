//go:build linux

package judge

import (
	"context"
	"io"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/outputlimit"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
)

const restageTimeout = 5 * time.Minute

// Cell is where a job's steps run. The plan's first step is staged in it, which
// means that its files and limits are in place and it has not started.
type Cell interface {
	// Restage stages a later step, which gets the files that the first one left.
	Restage(context.Context, *runner.Job) error
	// RunBuild and RunProgram run the staged step. An error means that its outcome is unknown.
	RunBuild(context.Context, runner.Streams) (runner.Outcome, error)
	RunProgram(context.Context, runner.Streams) (runner.Outcome, error)
}

// Result combines the outcomes of a job's steps.
type Result struct {
	// Outcome has the status and exit of the step that decides the job, and what all
	// runs of the program used.
	Outcome     runner.Outcome
	Report      api.Report
	CasesPassed int
}

// Run builds the program if it needs that, and then runs it once, or once for each case.
// Only a program without cases writes to stdout and stderr. Other output goes into the report.
// An error means that the job's outcome is unknown. The result then has the steps that ended.
func Run(ctx context.Context, plan Plan, cell Cell, stdout, stderr io.Writer) (Result, error) {
	r := run{plan: plan, cell: cell}
	err := r.steps(ctx, runner.Streams{Stdout: stdout, Stderr: stderr})
	return r.result, err
}

// run is a call of Run.
type run struct {
	plan   Plan
	cell   Cell
	result Result
}

func (r *run) steps(ctx context.Context, output runner.Streams) (err error) {
	hasCases := len(r.plan.Spec.Cases) > 0
	if hasCases {
		r.result.Report.Cases = []api.CaseResult{}
	}
	if r.plan.builds() {
		if built, err := r.build(ctx); !built {
			return err
		}
	}
	if hasCases {
		return r.runCases(ctx)
	}
	if r.plan.builds() {
		if err := r.restage(ctx, r.plan.Limits()); err != nil {
			return err
		}
	}
	r.result.Outcome, err = r.runProgram(ctx, r.plan.Spec.Stdin, output)
	r.result.Report.Evaluation = r.result.Outcome.Evaluation
	return err
}

func (r *run) build(ctx context.Context) (built bool, err error) {
	output := newStepOutput(r.plan.buildLimits().OutputBytes, api.MaxCasesOutput, r.plan.Spec.Keep)
	outcome, err := r.cell.RunBuild(ctx, r.merged(output.streams()))
	if err != nil {
		return false, err
	}
	r.result.Report.Build = new(output.step(outcome))
	r.result.Outcome = runner.Outcome{Status: api.StatusFailed, ExitCode: outcome.ExitCode, Signal: outcome.Signal}
	if outcome.Status == api.StatusCanceled {
		r.result.Outcome.Status = api.StatusCanceled
	}
	return outcome.Status == api.StatusSucceeded, nil
}

// restage is not cut short by a cancel, which would leave the sandbox in an unknown state.
func (r *run) restage(ctx context.Context, limits api.Limits) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), restageTimeout)
	defer cancel()
	return r.cell.Restage(ctx, r.plan.program(limits))
}

func (r *run) runProgram(ctx context.Context, stdin *queue.Content, streams runner.Streams) (runner.Outcome, error) {
	if stdin != nil {
		content, err := r.plan.Inputs.Open(stdin)
		if err != nil {
			return runner.Outcome{}, err
		}
		defer content.Close()
		streams.Stdin, streams.StdinBytes = content, r.plan.Inputs.Size(stdin)
	}
	return r.cell.RunProgram(ctx, r.merged(streams))
}

// merged sends stderr to stdout if the job asks for that.
func (r *run) merged(streams runner.Streams) runner.Streams {
	if r.plan.Spec.MergeStderr {
		streams.Stderr = nil
	}
	return streams
}

func (r *run) runCases(ctx context.Context) error {
	spec, total := r.plan.Spec, &r.result.Outcome
	*total = runner.Outcome{Status: api.StatusSucceeded}
	outputLeft := int64(api.MaxCasesOutput)
	for i := range spec.Cases {
		c, casesLeft := &spec.Cases[i], int64(len(spec.Cases)-i)
		limits := c.Limits.Or(r.plan.Limits())
		// All cases together get the template's longest timeout.
		secondsLeft := r.plan.Template.MaxLimits.TimeoutS - total.Wall.Seconds()
		limits.TimeoutS = max(min(limits.TimeoutS, secondsLeft), 0.001)
		output := newStepOutput(limits.OutputBytes, outputLeft/casesLeft, spec.Keep)

		outcome, passed, err := r.runCase(ctx, c, limits, output.streams())
		if err != nil {
			return err
		}
		r.result.addCase(api.CaseResult{Name: c.Name, Passed: passed, Step: output.step(outcome)}, outcome)
		outputLeft -= output.kept()

		if outcome.Status == api.StatusCanceled || ctx.Err() != nil && casesLeft > 1 {
			total.Status = api.StatusCanceled
			return nil
		}
		if !passed && (spec.StopOnFailure || outcome.Wall.Seconds() >= secondsLeft) {
			return nil
		}
	}
	return nil
}

// runCase compares outside the sandbox, so what is expected never enters it.
func (r *run) runCase(ctx context.Context, c *queue.Case, limits api.Limits, output runner.Streams) (_ runner.Outcome, passed bool, _ error) {
	if err := r.restage(ctx, limits); err != nil {
		return runner.Outcome{}, false, err
	}
	if c.Expected == nil {
		outcome, err := r.runProgram(ctx, c.Stdin, output)
		return outcome, outcome.Status == api.StatusSucceeded, err
	}
	expected, err := r.plan.Inputs.Read(c.Expected)
	if err != nil {
		return runner.Outcome{}, false, err
	}
	compared := excerpt{filter: outputlimit.New(comparedBytes(int64(len(expected))), api.KeepHead)}
	output.Stdout = io.MultiWriter(output.Stdout, &compared)
	outcome, err := r.runProgram(ctx, c.Stdin, output)
	printed, cut := compared.bytes()
	passed = outcome.Status == api.StatusSucceeded && !cut && match(printed, expected, r.plan.Spec.Compare, r.plan.Spec.Tolerance)
	return outcome, passed, err
}

func (r *Result) addCase(c api.CaseResult, outcome runner.Outcome) {
	r.Report.Cases = append(r.Report.Cases, c)
	total := &r.Outcome
	total.Wall += outcome.Wall
	total.CPU += outcome.CPU
	total.PeakMemory = max(total.PeakMemory, outcome.PeakMemory)
	total.Warm = total.Warm || outcome.Warm
	if c.Passed {
		r.CasesPassed++
	} else if total.Status == api.StatusSucceeded { // the first failure decides
		total.Status, total.ExitCode, total.Signal = api.StatusFailed, outcome.ExitCode, outcome.Signal
	}
}
