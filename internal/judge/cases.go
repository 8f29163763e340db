//go:build linux

package judge

import (
	"context"
	"errors"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
)

// runCases runs the cases of a program that is built, and fills in result.
func runCases(ctx context.Context, p program, checkers *Checkers, result *Result) error {
	result.Outcome = runner.Outcome{Status: api.StatusSucceeded}
	result.Tally.Verdict = api.VerdictAccepted
	judges, err := checkers.prepare(ctx, p.plan)
	defer judges.close()
	failure, doesNotBuild := errors.AsType[buildFailure](err)
	switch {
	case doesNotBuild:
		result.Outcome.Status = api.StatusFailed
		result.Tally.Verdict, result.Tally.Score = api.VerdictCheckerError, nil
		result.Report.Message = failure.Error()
		return nil
	case errors.Is(err, errCanceled):
		result.Outcome.Status = api.StatusCanceled
		return nil
	case err != nil:
		return err
	}

	spec, outputLeft := p.plan.Spec, int64(api.MaxCasesOutput)
	var points float64
	for i := range spec.Cases {
		c, casesLeft := &spec.Cases[i], int64(len(spec.Cases)-i)
		limits := c.Limits.Or(p.plan.Limits())
		// All cases together get the template's longest timeout.
		secondsLeft := p.plan.Template.MaxLimits.TimeoutS - result.Outcome.Wall.Seconds()
		limits.TimeoutS = max(min(limits.TimeoutS, secondsLeft), 0.001)
		run := caseRun{program: p, judges: judges, spec: c, limits: limits, output: newStepOutput(limits.OutputBytes, outputLeft/casesLeft, spec.Keep)}

		ruled, err := run.judge(ctx)
		if err != nil {
			return err
		}
		if most := p.plan.Template.MaxLimits.TimeoutS; judges.time.Seconds() > most && casesLeft > 1 && ruled.verdict != "" {
			ruled = rule(api.VerdictCheckerError, "checking has taken more than %v s, which is the template's limit for all cases together", most)
			ruled.final = true
		}
		if ruled.verdict == api.VerdictAccepted && keepsLittle(spec, c) {
			run.output.shorten(api.PassedOutputBytes)
		}
		result.addCase(run.result(ruled), run.outcome)
		outputLeft -= run.output.kept()
		points += ruled.score
		if result.Tally.Score != nil {
			result.Tally.Score = new(points / float64(len(spec.Cases)))
		}

		if ruled.verdict == "" || ctx.Err() != nil && casesLeft > 1 {
			result.Outcome.Status = api.StatusCanceled
			return nil
		}
		if ruled.verdict != api.VerdictAccepted && (spec.StopOnFailure || ruled.final || run.outcome.Wall.Seconds() >= secondsLeft) {
			return nil
		}
	}
	return nil
}

// keepsLittle reports whether the caller needs only the start of a passing case's output. Output
// that nothing has checked is kept, so that the caller can check it.
func keepsLittle(spec *queue.Spec, c *queue.Case) bool {
	checked := c.Expected != nil || spec.Checker != nil || spec.Interactor != nil
	return checked && c.Limits.Or(api.Limits(spec.Limits)).OutputBytes == 0
}

func (r *Result) addCase(c api.CaseResult, outcome runner.Outcome) {
	r.Report.Cases = append(r.Report.Cases, c)
	total := &r.Outcome
	total.Wall += outcome.Wall
	total.CPU += outcome.CPU
	total.PeakMemory = max(total.PeakMemory, outcome.PeakMemory)
	total.Warm = total.Warm || outcome.Warm
	if c.Verdict == api.VerdictCheckerError {
		r.Tally.Score = nil
	}
	if c.Passed {
		r.Tally.Passed++
	} else if total.Status == api.StatusSucceeded { // the first failure decides
		total.Status, total.ExitCode, total.Signal = api.StatusFailed, outcome.ExitCode, outcome.Signal
		r.Tally.Verdict = c.Verdict
	}
}
