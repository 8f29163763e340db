//go:build linux

package judge

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
)

//go:embed harness/run_pytest.py
var pytestHarness []byte

const maxTestLogBytes = 64 << 20

// pytestConfig is what the harness reads on stdin.
type pytestConfig struct {
	// Code is saved as File. It is nil for a job without code.
	Code  *string  `json:"code"`
	File  string   `json:"file"`
	Paths []string `json:"paths"`
	Log   string   `json:"log"`
	Key   string   `json:"key"`
}

// runTests runs the harness, which is staged, and judges the job by its log alone.
func runTests(ctx context.Context, p program, output runner.Streams) (result Result, err error) {
	spec, logFile := p.plan.Spec, "sandq-tests-"+api.NewID()
	config := pytestConfig{File: api.TestedFile, Paths: append([]string{}, spec.Tests.Paths...), Log: p.plan.scratchPath(logFile), Key: rand.Text()}
	if spec.Code != nil {
		code, err := p.plan.Inputs.Read(spec.Code)
		if err != nil {
			return result, err
		}
		config.Code = new(string(code))
	}
	encoded, err := json.Marshal(config)
	if err != nil {
		return result, err
	}
	// Unlike a file, a pipe cannot be read a second time for the key.
	output.Feed = io.NopCloser(bytes.NewReader(encoded))
	result.Outcome, err = p.run(ctx, nil, output)
	if err != nil {
		return result, err
	}

	content, err := p.readScratch(ctx, logFile, maxTestLogBytes)
	if _, refused := errors.AsType[*api.Error](err); err != nil && !refused {
		return result, err
	}
	if spec.Session != "" {
		_, _ = p.cell.Files().Remove(ctx, p.plan.scratchName(logFile), false) // otherwise it only takes room
	}
	result.judgeTests(parseTestLog(content, config.Key), spec.Tests.MustPass)
	return result, nil
}

func (r *Result) judgeTests(log *testLog, mustPass []string) {
	required := log.require(mustPass)
	r.Report.Tests = log.tests
	r.Tally = &queue.Tally{Cases: len(required), Score: new(0.0)}
	var firstBad *api.TestResult
	for _, test := range required {
		if test.Passed {
			r.Tally.Passed++
			r.Tally.Score = new(float64(r.Tally.Passed) / float64(len(required)))
		} else if firstBad == nil {
			firstBad = &test
		}
	}
	ruled := ruleOnTests(log, r.Outcome, len(required), firstBad)
	r.Tally.Verdict, r.Report.Message = ruled.verdict, ruled.message
	switch {
	case ruled.verdict == api.VerdictAccepted:
		r.Outcome.Status = api.StatusSucceeded
	case r.Outcome.Status == api.StatusSucceeded:
		r.Outcome.Status = api.StatusFailed
	}
	// A file that was not collected counts as one test however many it has, so breaking it could raise the score.
	uncounted := slices.ContainsFunc(required, func(test api.TestResult) bool { return log.uncollected[test.Name] })
	switch {
	case ruled.verdict == api.VerdictCheckerError:
		r.Tally.Score = nil
	case uncounted, firstBad == nil && ruled.verdict != api.VerdictAccepted:
		r.Tally.Score = new(0.0)
	}
}

// pytestUsageError is its exit code for a failure before any test is collected.
const pytestUsageError = 4

func ruleOnTests(log *testLog, outcome runner.Outcome, required int, firstBad *api.TestResult) ruling {
	switch {
	case log.cannotRun != "":
		return rule(api.VerdictCheckerError, "%s", log.cannotRun)
	case outcome.Status != api.StatusSucceeded && outcome.Status != api.StatusFailed:
		return ruleOnEnd(outcome)
	case !log.ranToTheEnd():
		return rule(api.VerdictRuntimeError, "the program %s before pytest had finished", describeEnd(outcome))
	case log.exitCode == pytestUsageError && len(log.uncollected) == 0:
		return rule(api.VerdictRuntimeError, "pytest could not start: a test in tests.paths is missing, or a conftest.py or a config file failed. See stderr")
	case required == 0:
		return rule(api.VerdictWrongAnswer, "pytest found no test")
	case firstBad == nil:
		return accepted
	}
	verdict := api.VerdictWrongAnswer
	importFailed := slices.ContainsFunc(log.tests, func(test api.TestResult) bool { return log.uncollected[test.Name] && test.Outcome == api.TestError })
	if importFailed && firstBad.Outcome != api.TestFailed {
		verdict = api.VerdictRuntimeError
	}
	return rule(verdict, "%s", describeTest(firstBad))
}

func describeTest(test *api.TestResult) string {
	text := fmt.Sprintf("%s: %s", test.Name, test.Outcome)
	if test.Message != "" {
		text += ": " + test.Message
	}
	return text
}
