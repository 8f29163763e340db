package api

import (
	"fmt"
	"math"
	"slices"
)

// Bounds on a job's cases.
const (
	MaxCases         = 1000
	MaxExpectedBytes = 64 << 20
	// MaxCasesOutput is how much output all the cases of a job keep together.
	MaxCasesOutput = 16 << 20
	// DefaultTolerance is that of CompareFloat.
	DefaultTolerance = 1e-6
)

// Case is one run of a job's program.
type Case struct {
	Name         string  `json:"name,omitempty" doc:"Free text, echoed in the case's result."`
	Stdin        string  `json:"stdin,omitempty" doc:"Standard input as text."`
	StdinBase64  []byte  `json:"stdin_base64,omitempty" doc:"Standard input as bytes."`
	StdinBlob    string  `json:"stdin_blob,omitempty" doc:"Standard input as the digest of an uploaded blob."`
	Expected     *string `json:"expected,omitzero" doc:"The stdout that passes. Without it, exit code 0 passes. Null is refused, unless expected_blob has the answer."`
	ExpectedBlob string  `json:"expected_blob,omitempty" doc:"The stdout that passes, as the digest of an uploaded blob."`
	Limits       Limits  `json:"limits,omitzero" doc:"Each absent limit takes the job's."`
}

// Compare is a way to match a case's stdout with what it expects.
type Compare string

// The ways to compare.
const (
	// CompareTrim ignores white space at the end of each line, and of the whole.
	CompareTrim  Compare = "trim"
	CompareExact Compare = "exact"
	// CompareFloat matches word by word, and numbers within a tolerance.
	CompareFloat Compare = "float"
)

// Step is the outcome of a job's build, or of one of its cases.
type Step struct {
	Status          Status  `json:"status" enum:"succeeded,failed,timed_out,out_of_memory,canceled"`
	ExitCode        int     `json:"exit_code"`
	Signal          *int    `json:"signal"`
	Stdout          string  `json:"stdout"`
	Stderr          string  `json:"stderr"`
	StdoutBase64    []byte  `json:"stdout_base64,omitempty" doc:"The exact stdout, present when it is not UTF-8."`
	StderrBase64    []byte  `json:"stderr_base64,omitempty" doc:"The exact stderr, present when it is not UTF-8."`
	StdoutTruncated bool    `json:"stdout_truncated"`
	StderrTruncated bool    `json:"stderr_truncated"`
	RunMS           float64 `json:"run_ms"`
	CPUMS           float64 `json:"cpu_ms"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
}

// SetOutput fills the output fields from the exact bytes.
func (s *Step) SetOutput(stdout, stderr []byte) {
	s.Stdout, s.StdoutBase64 = textAndBytes(stdout)
	s.Stderr, s.StderrBase64 = textAndBytes(stderr)
}

// RawStdout returns the exact bytes of the kept stdout.
func (s *Step) RawStdout() []byte { return exact(s.Stdout, s.StdoutBase64) }

// RawStderr returns the exact bytes of the kept stderr.
func (s *Step) RawStderr() []byte { return exact(s.Stderr, s.StderrBase64) }

// CaseResult is the outcome of one case.
type CaseResult struct {
	Name   string `json:"name,omitempty"`
	Passed bool   `json:"passed" doc:"It succeeded, and printed what was expected."`
	Step
}

// Report is the part of a final job that comes and goes with its output.
type Report struct {
	Build   *Step               `json:"build,omitempty" doc:"The build step, if the language has one."`
	Cases   []CaseResult        `json:"cases,omitzero" doc:"The cases that ran, in order. Present if the job has cases."`
	Outputs map[string]Artifact `json:"outputs" doc:"What the job's outputs matched, by path."`
	Evaluation
}

// SetReport fills the report's fields. Outputs is never nil afterwards.
func (j *JobInfo) SetReport(report Report) {
	if j.Report = report; j.Outputs == nil {
		j.Outputs = map[string]Artifact{}
	}
}

func (r *JobRequest) validateSteps() *Error {
	if r.BuildLimits != (Limits{}) && r.Code == nil {
		return Invalid("build_limits", "is set, but the job has no code").Suggest("Remove build_limits, or send the program as code.")
	}
	if err := r.BuildLimits.Validate(); err != nil {
		return err.Under("build_")
	}
	switch {
	case r.Cases != nil && len(r.Cases) == 0:
		return Invalid("cases", "is empty, so the job would pass without a run").Suggest("Add a case, or leave cases out.")
	case r.Cases == nil && (r.Compare != "" || r.Tolerance != nil || r.StopOnFailure):
		return Invalid("cases", "is missing, but compare, tolerance or stop_on_failure is set").Suggest("Add cases, or remove those fields.")
	case len(r.Cases) > MaxCases:
		return Exceeded("cases", MaxCases, "has %d entries, above the limit of %d", len(r.Cases), MaxCases).Suggest("Split them over several jobs.")
	case r.Cases != nil && (r.Stdin != "" || len(r.StdinBase64) > 0 || r.StdinBlob != ""):
		return Invalid("stdin", "is set, but each case has its own").Suggest("Move it into the cases.")
	case !slices.Contains([]Compare{"", CompareTrim, CompareExact, CompareFloat}, r.Compare):
		return Invalid("compare", "is %s", Quote(string(r.Compare))).Suggest("Use trim, exact or float.")
	case r.Tolerance != nil && r.Compare != "" && r.Compare != CompareFloat:
		return Invalid("tolerance", "is set, but compare is %s", r.Compare).Suggest("Remove one of the two.")
	case r.Tolerance != nil && (*r.Tolerance < 0 || math.IsNaN(*r.Tolerance) || math.IsInf(*r.Tolerance, 0)):
		return Invalid("tolerance", "is %s", number(*r.Tolerance)).Suggest("Give 0 or more, such as 1e-6.")
	}
	for i := range r.Cases {
		if err := r.Cases[i].validate(); err != nil {
			return err.Under(CaseField(i))
		}
	}
	return nil
}

// CaseField is what errors put before the name of a case's field.
func CaseField(index int) string { return fmt.Sprintf("cases[%d].", index) }

func (c *Case) validate() *Error {
	if err := validateStdin(c.Stdin, c.StdinBase64, c.StdinBlob); err != nil {
		return err
	}
	if c.ExpectedBlob != "" {
		if c.Expected != nil {
			return Invalid("expected", "is given twice").Suggest("Keep one of expected and expected_blob.")
		}
		if err := ValidateDigest("expected_blob", c.ExpectedBlob); err != nil {
			return err
		}
	}
	if err := tooLong("name", len(c.Name), MaxNameBytes); err != nil {
		return err
	}
	return c.Limits.Validate()
}

// Under puts a prefix before the field at fault, with which the message starts, and returns e.
func (e *Error) Under(prefix string) *Error {
	e.Message, e.Details.Field = prefix+e.Message, prefix+e.Details.Field
	return e
}
