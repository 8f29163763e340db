//go:build linux

package worker

import (
	"context"
	"io"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/grade"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/runner"
)

// steps runs a job: its build if it has one, and then the program, once
// or once for each case.
type steps struct {
	*readyJob
	// claim waits for the job's claim. Nothing starts, and there is no recorder, unless it returns nil.
	claim    func() error
	recorder *results.Recorder
	// connect gives the staged cell of a job without a session its network.
	connect func(context.Context, *readyJob) (disconnect func(), err error)
	// outcome has the status and exit of the step that decides the job, and what
	// all runs of the program used.
	outcome runner.Outcome
	report  api.Report
	passed  int
}

// run returns an error only if the job's outcome is unknown.
func (s *steps) run(ctx context.Context) (err error) {
	if s.turn != nil { // a sandbox's Run waits for it by itself
		if err := s.claim(); err != nil {
			return err
		}
	}
	if len(s.spec.Cases) > 0 {
		s.report.Cases = []api.CaseResult{}
	}
	if s.builds() {
		if built, err := s.build(ctx); !built {
			return err
		}
	}
	if len(s.spec.Cases) > 0 {
		return s.runCases(ctx)
	}
	if s.builds() {
		if err := s.restage(ctx, s.limits); err != nil {
			return err
		}
	}
	s.outcome, err = s.start(ctx, s.spec.Stdin, runner.Streams{
		Stdout: recorded{s, (*results.Recorder).Stdout}, Stderr: recorded{s, (*results.Recorder).Stderr},
	})
	s.report.Evaluation = s.outcome.Evaluation
	return err
}

// recorded is a stream of a recorder that exists by the time of the first write.
type recorded struct {
	steps  *steps
	stream func(*results.Recorder) io.Writer
}

func (r recorded) Write(p []byte) (int, error) { return r.stream(r.steps.recorder).Write(p) }

// restage is not cut short by a cancel, which would leave the sandbox in doubt.
func (s *steps) restage(ctx context.Context, limits api.Limits) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Minute)
	defer cancel()
	return s.cell().Restage(ctx, s.command(limits))
}

func (s *steps) start(ctx context.Context, stdin *queue.Content, streams runner.Streams) (runner.Outcome, error) {
	streams.Permit = s.claim
	if s.spec.MergeStderr {
		streams.Stderr = nil
	}
	if s.turn != nil {
		s.turn.connect(&streams, !s.builds() || s.report.Build != nil, s.fed())
	} else if s.revision.Template.Network != nil {
		disconnect, err := s.connect(ctx, s.readyJob)
		if err != nil {
			return runner.Outcome{}, err
		}
		defer disconnect()
	}
	if stdin != nil {
		content, err := s.inputs.open(stdin)
		if err != nil {
			return runner.Outcome{}, err
		}
		defer content.Close()
		streams.Stdin, streams.StdinBytes = content, s.inputs.size(stdin)
	}
	return s.cell().Run(ctx, streams)
}

func (s *steps) build(ctx context.Context) (built bool, err error) {
	output := newStepOutput(s.buildLimits().OutputBytes, api.MaxCasesOutput, s.spec.Keep)
	outcome, err := s.start(ctx, nil, runner.Streams{Stdout: &output.stdout, Stderr: &output.stderr})
	if err != nil {
		return false, err
	}
	s.report.Build = new(output.step(outcome))
	s.outcome = runner.Outcome{Status: api.StatusFailed, ExitCode: outcome.ExitCode, Signal: outcome.Signal}
	if outcome.Status == api.StatusCanceled {
		s.outcome.Status = api.StatusCanceled
	}
	return outcome.Status == api.StatusSucceeded, nil
}

func (s *steps) runCases(ctx context.Context) error {
	s.outcome = runner.Outcome{Status: api.StatusSucceeded}
	outputRoom := int64(api.MaxCasesOutput)
	for i := range s.spec.Cases {
		c := &s.spec.Cases[i]
		limits := c.Limits.Or(s.limits)
		// Many cases must not be a way round the template's ceiling.
		timeLeft := s.revision.Template.MaxLimits.TimeoutS - s.outcome.Wall.Seconds()
		limits.TimeoutS = max(min(limits.TimeoutS, timeLeft), 0.001)
		output := newStepOutput(limits.OutputBytes, outputRoom/int64(len(s.spec.Cases)-i), s.spec.Keep)
		outcome, passed, err := s.runCase(ctx, c, limits, output)
		if err != nil {
			return err
		}
		s.report.Cases = append(s.report.Cases, api.CaseResult{Name: c.Name, Passed: passed, Step: output.step(outcome)})
		outputRoom -= output.kept()
		s.count(outcome, passed)
		if ctx.Err() != nil && i+1 < len(s.spec.Cases) || outcome.Status == api.StatusCanceled {
			s.outcome.Status = api.StatusCanceled
			return nil
		}
		if !passed && (s.spec.StopOnFailure || outcome.Wall.Seconds() >= timeLeft) {
			break
		}
	}
	return nil
}

// runCase compares on this side, so what is expected never enters the sandbox.
func (s *steps) runCase(ctx context.Context, c *queue.Case, limits api.Limits, output *stepOutput) (runner.Outcome, bool, error) {
	if err := s.restage(ctx, limits); err != nil {
		return runner.Outcome{}, false, err
	}
	if c.Expected == nil {
		outcome, err := s.start(ctx, c.Stdin, runner.Streams{Stdout: &output.stdout, Stderr: &output.stderr})
		return outcome, outcome.Status == api.StatusSucceeded, err
	}
	expected, err := s.inputs.read(c.Expected)
	if err != nil {
		return runner.Outcome{}, false, err
	}
	whole := excerpt{limit: grade.Room(int64(len(expected)))}
	outcome, err := s.start(ctx, c.Stdin, runner.Streams{Stdout: io.MultiWriter(&output.stdout, &whole), Stderr: &output.stderr})
	printed, cut := whole.bytes()
	return outcome, outcome.Status == api.StatusSucceeded && !cut && grade.Match(printed, expected, s.spec.Compare, s.spec.Tolerance), err
}

func (s *steps) count(outcome runner.Outcome, passed bool) {
	total := &s.outcome
	total.Wall, total.CPU, total.PeakMemory = total.Wall+outcome.Wall, total.CPU+outcome.CPU, max(total.PeakMemory, outcome.PeakMemory)
	if total.Warm = total.Warm || outcome.Warm; passed {
		s.passed++
	} else if total.Status == api.StatusSucceeded {
		total.Status, total.ExitCode, total.Signal = api.StatusFailed, outcome.ExitCode, outcome.Signal
	}
}
