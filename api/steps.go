package api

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

// Report is the part of a final job that comes and goes with its output.
type Report struct {
	Build   *Step               `json:"build,omitempty" doc:"The build step, if the language has one."`
	Cases   []CaseResult        `json:"cases,omitzero" doc:"The cases that ran, in order. Present if the job has cases."`
	Tests   []TestResult        `json:"tests,omitzero" doc:"Each test, in pytest's order. Present if the job has tests."`
	Message string              `json:"message,omitempty" doc:"Why the job has its verdict, where no case says that."`
	Outputs map[string]Artifact `json:"outputs" doc:"What the job's outputs matched, by path."`
	Evaluation
}

// SetReport fills the report's fields. Outputs is never nil afterwards, and StateReset stays set if it was.
func (j *JobInfo) SetReport(report Report) {
	report.StateReset = report.StateReset || j.StateReset
	j.Report = report
	if j.Outputs == nil {
		j.Outputs = map[string]Artifact{}
	}
}
