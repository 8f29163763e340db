//go:build linux

package judge

import (
	"bytes"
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
type stepOutput struct {
	stdout, stderr excerpt
	// limit is what is kept of each stream, and of a call's value. valueBytes is the size of such a value.
	limit, valueBytes int64
}

// newStepOutput keeps limit bytes of each stream, and at most total bytes of both together.
func newStepOutput(limit, total int64, keep api.Keep) *stepOutput {
	limit = min(limit, total/2)
	stream := excerpt{filter: outputlimit.New(limit, keep)}
	return &stepOutput{stdout: stream, stderr: stream, limit: limit}
}

// shorten keeps only the start of each stream.
func (o *stepOutput) shorten(limit int64) {
	o.limit = min(o.limit, limit)
	for _, stream := range []*excerpt{&o.stdout, &o.stderr} {
		if stream.size() > limit {
			short := excerpt{filter: outputlimit.New(min(limit, int64(len(stream.head))), api.KeepHead)}
			whole, _ := stream.bytes()
			_, _ = short.Write(whole)
			*stream = short
		}
	}
}

// reserve reports whether a call's value of this size is to be kept too.
func (o *stepOutput) reserve(size int64) bool {
	if size > o.limit {
		return false
	}
	o.valueBytes = size
	return true
}

// lastStderrLine returns a colon and the last line of stderr, or nothing if that line was not kept.
func (o *stepOutput) lastStderrLine() string {
	text, cut := o.stderr.bytes()
	text = bytes.TrimSpace(text)
	if cut || len(text) == 0 {
		return ""
	}
	return ": " + string(text[bytes.LastIndexByte(text, '\n')+1:])
}

func (o *stepOutput) streams() runner.Streams {
	return runner.Streams{Stdout: &o.stdout, Stderr: &o.stderr}
}

func (o *stepOutput) kept() int64 {
	return o.stdout.size() + o.stderr.size() + o.valueBytes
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
