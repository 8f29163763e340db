//go:build linux

package judge

import (
	"slices"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/outputlimit"
	"github.com/sandq/sandq/internal/runner"
)

// excerpt keeps a stream in memory, up to a limit: its head, or its two ends.
type excerpt struct {
	filter outputlimit.Filter
	head   []byte
}

func (e *excerpt) Write(p []byte) (int, error) {
	e.head = append(e.head, e.filter.Head(p)...)
	return len(p), nil
}

func (e *excerpt) size() int64 { return int64(len(e.head) + len(e.filter.Tail())) }

// bytes returns what is kept, and whether anything is missing from it.
func (e *excerpt) bytes() (kept []byte, cut bool) {
	return append(slices.Clip(e.head), e.filter.Tail()...), e.filter.Truncated()
}

// stepOutput is the output of a build or a case.
type stepOutput struct{ stdout, stderr excerpt }

// newStepOutput keeps limit bytes of each stream, and at most total bytes of both together.
func newStepOutput(limit, total int64, keep api.Keep) *stepOutput {
	stream := excerpt{filter: outputlimit.New(min(limit, total/2), keep)}
	return &stepOutput{stream, stream}
}

func (o *stepOutput) streams() runner.Streams {
	return runner.Streams{Stdout: &o.stdout, Stderr: &o.stderr}
}

func (o *stepOutput) kept() int64 {
	return o.stdout.size() + o.stderr.size()
}

func (o *stepOutput) step(outcome runner.Outcome) api.Step {
	step := api.Step{
		Status: outcome.Status, ExitCode: outcome.ExitCode, PeakMemoryBytes: outcome.PeakMemory,
		RunMS: float64(outcome.Wall.Microseconds()) / 1000, CPUMS: float64(outcome.CPU.Microseconds()) / 1000,
	}
	if outcome.Signal != 0 {
		step.Signal = &outcome.Signal
	}
	var stdout, stderr []byte
	stdout, step.StdoutTruncated = o.stdout.bytes()
	stderr, step.StderrTruncated = o.stderr.bytes()
	step.SetOutput(stdout, stderr)
	return step
}
