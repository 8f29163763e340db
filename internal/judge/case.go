//go:build linux

package judge

import (
	"bytes"
	"context"
	"io"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/outputlimit"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
)

// caseRun is one case on its way to a ruling. What the case expects never enters the program's cell.
type caseRun struct {
	program program
	judges  *judges
	spec    *queue.Case
	limits  api.Limits
	output  *stepOutput

	outcome runner.Outcome
	// returned is the value of a call, as JSON.
	returned []byte
}

func (c *caseRun) judge(ctx context.Context) (ruling, error) {
	plan := c.program.plan
	if err := restage(ctx, c.program.cell, plan.caseStep(c.spec, c.limits)); err != nil {
		return ruling{}, err
	}
	switch {
	case c.judges.interactor != nil:
		return c.judgeInteraction(ctx)
	case plan.Spec.Call != "":
		return c.judgeCall(ctx)
	case c.judges.checker != nil:
		return c.judgeByChecker(ctx)
	case c.spec.Expected != nil:
		return c.judgeByComparison(ctx)
	}
	return c.run(ctx, c.output.streams(), c.floodBytes())
}

// floodBytes is the output limit of a stream that is not compared with an answer.
func (c *caseRun) floodBytes() int64 { return max(api.MaxExpectedBytes, c.limits.OutputBytes) }

// run runs the program, and judges only how it ended. It stops a program that prints more than maxStdout.
func (c *caseRun) run(ctx context.Context, streams runner.Streams, maxStdout int64) (_ ruling, err error) {
	runCtx, stop := context.WithCancel(ctx)
	defer stop()
	stdout := &floodGuard{to: streams.Stdout, limit: maxStdout, stop: stop}
	stderr := &floodGuard{to: streams.Stderr, limit: c.floodBytes(), stop: stop}
	streams.Stdout, streams.Stderr = stdout, stderr
	stdin := c.spec.Stdin
	if streams.Peer != nil {
		stdin = nil
	}
	c.outcome, err = c.program.run(runCtx, stdin, streams)
	if err != nil || ctx.Err() != nil && c.outcome.Status == api.StatusCanceled {
		return ruling{}, err
	}
	for _, stream := range []struct {
		name api.Stream
		*floodGuard
	}{{api.Stdout, stdout}, {api.Stderr, stderr}} {
		if stream.flooded() {
			c.outcome = killedByJudge(c.outcome)
			return rule(api.VerdictOutputLimit, "the program wrote more than %d bytes to %s", stream.limit, stream.name), nil
		}
	}
	return ruleOnEnd(c.outcome), nil
}

func (c *caseRun) judgeByComparison(ctx context.Context) (ruling, error) {
	expected, err := c.program.plan.Inputs.Read(c.spec.Expected)
	if err != nil {
		return ruling{}, err
	}
	maxStdout := max(comparedBytes(int64(len(expected))), c.limits.OutputBytes)
	printed := excerpt{filter: outputlimit.New(maxStdout, api.KeepHead)}
	streams := c.output.streams()
	streams.Stdout = io.MultiWriter(streams.Stdout, &printed)
	if ended, err := c.run(ctx, streams, maxStdout); ended != accepted || err != nil {
		return ended, err
	}
	return c.compare(printed.head, expected), nil
}

func (c *caseRun) compare(got, expected []byte) ruling {
	spec := c.program.plan.Spec
	how := comparison{mode: spec.Compare, tolerance: spec.Tolerance, ignoreCase: spec.IgnoreCase}
	difference, err := how.firstDifference(got, expected)
	switch {
	case err != nil:
		return rule(api.VerdictCheckerError, "%v", err)
	case difference != "":
		return rule(api.VerdictWrongAnswer, "%s", difference)
	}
	return accepted
}

func (c *caseRun) judgeByChecker(ctx context.Context) (ruling, error) {
	printed, err := c.judges.emptySpool()
	if err != nil {
		return ruling{}, err
	}
	streams := c.output.streams()
	streams.Stdout = io.MultiWriter(streams.Stdout, printed)
	maxStdout := c.floodBytes()
	if c.spec.Expected != nil {
		maxStdout = max(maxStdout, comparedBytes(c.program.plan.Inputs.Size(c.spec.Expected)))
	}
	if ended, err := c.run(ctx, streams, maxStdout); ended != accepted || err != nil {
		return ended, err
	}
	if printed.err != nil {
		return ruling{}, printed.err
	}
	return c.judges.check(ctx, c.spec, printed.content())
}

func (c *caseRun) judgeCall(ctx context.Context) (ruling, error) {
	plan := c.program.plan
	if fault, err := checkArguments(plan.Inputs, c.spec.Stdin); fault != accepted || err != nil {
		return fault, err
	}
	ended, err := c.run(ctx, c.output.streams(), c.floodBytes())
	if ended.verdict == api.VerdictRuntimeError {
		return rule(ended.verdict, "%s%s", ended.message, c.output.lastStderrLine()), err
	}
	if ended != accepted || err != nil {
		return ended, err
	}
	var fault ruling
	c.returned, fault, err = readReturned(ctx, c.program, c.floodBytes())
	switch {
	case fault != accepted || err != nil:
		return fault, err
	case c.judges.checker != nil:
		return c.judges.check(ctx, c.spec, io.NewSectionReader(bytes.NewReader(c.returned), 0, int64(len(c.returned))))
	case c.spec.Expected == nil:
		return accepted, nil
	}
	expected, err := plan.Inputs.Read(c.spec.Expected)
	if err != nil {
		return ruling{}, err
	}
	return c.compare(c.returned, expected), nil
}

func (c *caseRun) result(ruled ruling) api.CaseResult {
	if c.outcome.Status == "" { // the program did not start
		c.outcome.Status = api.StatusFailed
	}
	result := api.CaseResult{
		Name: c.spec.Name, Passed: ruled.verdict == api.VerdictAccepted, Verdict: ruled.verdict, Message: ruled.message,
		Step: c.output.step(c.outcome),
	}
	if ruled.verdict != "" && ruled.verdict != api.VerdictCheckerError {
		result.Score = &ruled.score
	}
	if c.output.reserve(int64(len(c.returned))) {
		result.Returned = c.returned
	}
	return result
}

// floodGuard passes a stream on, and stops its program once that has written more than the limit.
type floodGuard struct {
	to             io.Writer
	limit, written int64
	stop           func()
}

func (g *floodGuard) Write(p []byte) (int, error) {
	if !g.flooded() {
		_, _ = g.to.Write(p) // a job's streams never fail
	}
	g.written += int64(len(p))
	if g.flooded() {
		g.stop()
	}
	return len(p), nil
}

func (g *floodGuard) flooded() bool { return g.written > g.limit }
