//go:build linux

package judge

import (
	"slices"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

// excerpt keeps up to limit bytes of a stream in memory: its head, or its two ends.
type excerpt struct {
	limit, written int64
	ends           bool
	data           []byte
}

func (e *excerpt) Write(p []byte) (int, error) {
	e.written += int64(len(p))
	if !e.ends {
		e.data = append(e.data, p[:min(int64(len(p)), e.limit-int64(len(e.data)))]...)
		return len(p), nil
	}
	e.data = append(e.data, p...)
	if int64(len(e.data)) > 2*e.limit {
		e.data, _ = e.bytes()
	}
	return len(p), nil
}

// bytes returns what is kept, and whether anything is missing from it.
func (e *excerpt) bytes() (kept []byte, cut bool) {
	kept = e.data
	if size := int64(len(kept)); size > e.limit {
		kept = slices.Concat(kept[:e.limit-e.limit/2], kept[size-e.limit/2:])
	}
	return kept, e.written > e.limit
}

// stepOutput is the output of a build or a case.
type stepOutput struct{ stdout, stderr excerpt }

// newStepOutput keeps limit bytes of each stream, and at most total bytes of both together.
func newStepOutput(limit, total int64, keep api.Keep) *stepOutput {
	stream := excerpt{limit: min(limit, total/2), ends: keep == api.KeepEnds}
	return &stepOutput{stream, stream}
}

func (o *stepOutput) streams() runner.Streams {
	return runner.Streams{Stdout: &o.stdout, Stderr: &o.stderr}
}

func (o *stepOutput) kept() int64 {
	return min(o.stdout.written, o.stdout.limit) + min(o.stderr.written, o.stderr.limit)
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
