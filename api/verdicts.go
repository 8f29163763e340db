package api

import "encoding/json"

// Verdict is what a judge says of a case, or of a job that has cases or tests.
type Verdict string

// The verdicts.
const (
	VerdictAccepted     Verdict = "accepted"
	VerdictWrongAnswer  Verdict = "wrong_answer"
	VerdictRuntimeError Verdict = "runtime_error"
	VerdictTimeLimit    Verdict = "time_limit"
	VerdictMemoryLimit  Verdict = "memory_limit"
	VerdictOutputLimit  Verdict = "output_limit"
	VerdictBuildError   Verdict = "build_error"
	// VerdictCheckerError is a fault of the job's checker, interactor or answers. It says nothing of the program.
	VerdictCheckerError Verdict = "checker_error"
)

// Verdicts lists every verdict.
func Verdicts() []Verdict {
	return []Verdict{
		VerdictAccepted, VerdictWrongAnswer, VerdictRuntimeError, VerdictTimeLimit,
		VerdictMemoryLimit, VerdictOutputLimit, VerdictBuildError, VerdictCheckerError,
	}
}

// CaseResult is the outcome of one case.
type CaseResult struct {
	Name     string          `json:"name,omitempty"`
	Passed   bool            `json:"passed" doc:"Its verdict is accepted."`
	Verdict  Verdict         `json:"verdict,omitempty" enum:"accepted,wrong_answer,runtime_error,time_limit,memory_limit,output_limit,checker_error" doc:"Absent if the case was canceled."`
	Score    *float64        `json:"score,omitempty" doc:"From 0 to 1. Absent after checker_error."`
	Message  string          `json:"message,omitempty" doc:"What the checker said, or else why the case did not pass."`
	Returned json.RawMessage `json:"returned,omitempty" doc:"With call: the value, unless it is larger than the output that the case keeps."`
	Step
}

// TestOutcome is how one of pytest's tests ended.
type TestOutcome string

// The outcomes. Only the first is a pass.
const (
	TestPassed TestOutcome = "passed"
	TestFailed TestOutcome = "failed"
	// TestError is a failure in a fixture, or in collecting a file.
	TestError   TestOutcome = "error"
	TestSkipped TestOutcome = "skipped"
	// TestXFailed is a failure that was marked as expected.
	TestXFailed TestOutcome = "xfailed"
	// TestInterrupted is for the test that was running when pytest was killed or exited.
	TestInterrupted TestOutcome = "interrupted"
	TestNotRun      TestOutcome = "not_run"
)

// TestResult is the outcome of one test, or of a file that could not be collected.
type TestResult struct {
	Name    string      `json:"name" doc:"Its id in pytest, such as test_main.py::test_sum[0]."`
	Passed  bool        `json:"passed"`
	Outcome TestOutcome `json:"outcome" enum:"passed,failed,error,skipped,xfailed,interrupted,not_run"`
	Message string      `json:"message"`
}

// FirstBadCase returns the case that gave the job its verdict and its place from 1, or nil if all that ran have passed.
func (r *Report) FirstBadCase() (_ *CaseResult, place int) {
	for i := range r.Cases {
		if !r.Cases[i].Passed {
			return &r.Cases[i], i + 1
		}
	}
	return nil, 0
}
