//go:build linux

package judge

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/template"
)

type inlineInputs struct{}

func (inlineInputs) Read(c *queue.Content) ([]byte, error) { return c.Data, nil }
func (inlineInputs) Size(c *queue.Content) int64           { return int64(len(c.Data)) }
func (inlineInputs) Open(c *queue.Content) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(c.Data)), nil
}

// echoCell has a program that takes ten seconds and prints its input, unless that is an order.
type echoCell struct {
	buildExit int
	// timeouts has the limit of each step after the first.
	timeouts []float64
}

func (c *echoCell) Restage(_ context.Context, step *runner.Job) error {
	c.timeouts = append(c.timeouts, step.Limits.TimeoutS)
	return nil
}

func (c *echoCell) Files() runner.Files { return nil }

func (c *echoCell) RunBuild(context.Context, runner.Streams) (runner.Outcome, error) {
	if c.buildExit != 0 {
		return runner.Outcome{Status: api.StatusFailed, ExitCode: c.buildExit}, nil
	}
	return runner.Outcome{Status: api.StatusSucceeded}, nil
}

func (c *echoCell) RunProgram(_ context.Context, streams runner.Streams) (runner.Outcome, error) {
	input, _ := io.ReadAll(streams.Stdin)
	_, err := streams.Stdout.Write(input)
	outcome := runner.Outcome{Status: api.StatusSucceeded, Wall: 10 * time.Second}
	switch {
	case string(input) == "crash":
		outcome.Status, outcome.ExitCode = api.StatusFailed, 139
	case string(input) == "break the sandbox":
		err = errors.New("broken")
	case c.timeouts[len(c.timeouts)-1] < 10:
		outcome.Status = api.StatusTimedOut
	}
	return outcome, err
}

// planOf returns a compiled job. Each case is written as "input=expected".
func planOf(cases ...string) Plan {
	t := template.Default()
	t.Languages = map[string]template.Language{"c": {File: "main.c", Build: []string{"cc"}, Run: []string{"./a.out"}}}
	spec := &queue.Spec{Language: "c", Code: &queue.Content{}}
	for _, c := range cases {
		input, expected, _ := strings.Cut(c, "=")
		spec.Cases = append(spec.Cases, queue.Case{Stdin: &queue.Content{Data: []byte(input)}, Expected: &queue.Content{Data: []byte(expected)}})
	}
	return Plan{Spec: spec, Template: &t, Inputs: inlineInputs{}}
}

func passes(r Result) (marks string) {
	for _, c := range r.Report.Cases {
		marks += map[bool]string{true: "+", false: "-"}[c.Passed]
	}
	return marks
}

func TestTheFirstCaseThatDoesNotPassDecides(t *testing.T) {
	for _, c := range []struct {
		cases  []string
		stop   bool
		passes string
		status api.Status
		exit   int
	}{
		{[]string{"1=1", "2=2"}, false, "++", api.StatusSucceeded, 0},
		{[]string{"1=2", "crash=crash", "3=3"}, false, "--+", api.StatusFailed, 0},
		{[]string{"crash=crash", "1=2"}, false, "--", api.StatusFailed, 139},
		{[]string{"1=1", "1=2", "3=3"}, true, "+-", api.StatusFailed, 0},
	} {
		plan := planOf(c.cases...)
		plan.Spec.StopOnFailure = c.stop
		got, err := Run(t.Context(), plan, new(echoCell), nil, nil, nil)
		if err != nil || passes(got) != c.passes || got.Tally.Passed != strings.Count(c.passes, "+") || got.Outcome.Status != c.status || got.Outcome.ExitCode != c.exit {
			t.Errorf("%q: got %s, %+v and %v", c.cases, passes(got), got.Outcome, err)
		}
	}
}

func TestNoCaseRunsAfterAFailedBuild(t *testing.T) {
	cell := &echoCell{buildExit: 2}
	got, err := Run(t.Context(), planOf("1=1"), cell, nil, nil, nil)
	if err != nil || got.Outcome.Status != api.StatusFailed || got.Outcome.ExitCode != 2 || got.Report.Build == nil || len(cell.timeouts) > 0 {
		t.Errorf("got %+v and %v, after %d more steps", got, err, len(cell.timeouts))
	}
}

func TestCasesShareTheTemplatesLongestTimeout(t *testing.T) {
	plan, cell := planOf("1=1", "1=1", "1=1", "1=1"), new(echoCell)
	plan.Template.MaxLimits.TimeoutS = 25
	got, err := Run(t.Context(), plan, cell, nil, nil, nil)
	if err != nil || passes(got) != "++-" || cell.timeouts[2] != 5 {
		t.Errorf("got %s and %v, with the timeouts %v", passes(got), err, cell.timeouts)
	}
}

func TestAFailureOfTheSandboxIsNoVerdict(t *testing.T) {
	got, err := Run(t.Context(), planOf("1=1", "break the sandbox=", "1=1"), new(echoCell), nil, nil, nil)
	if err == nil || passes(got) != "+" {
		t.Errorf("got %s and %v", passes(got), err)
	}
}
