package queue

import (
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
)

// Result is what a worker knows of a job's end.
type Result struct {
	ExitCode    *int          `json:"exit,omitempty"`
	Signal      int           `json:"signal,omitempty"`
	Run         time.Duration `json:"run,omitempty"`
	CPU         time.Duration `json:"cpu,omitempty"`
	PeakMemory  int64         `json:"memory,omitempty"`
	ImageDigest string        `json:"image,omitempty"`
	Warm        bool          `json:"warm,omitempty"`
	Error       *api.Error    `json:"error,omitempty"`
	Output      *Output       `json:"output,omitempty"`
	Tally       *Tally        `json:"tally,omitempty"`
	// Archive has the output and the report, unless both are short.
	Archive *Archive `json:"archive,omitempty"`
	// Report is an encoded report that is not in the archive. In format 1 it may name a blob.
	Report      *Content `json:"report,omitempty"`
	ReportBytes int64    `json:"report_bytes,omitempty"`
	// SlotTime is how long the attempt held its slots, times their number. BuildCPU is that of a build which
	// is not part of CPU. These two only add to its tenant's usage.
	SlotTime, BuildCPU time.Duration `json:"-"`
}

// Archive is where the compressed output and report of an attempt are. Package results/archive has their format.
type Archive struct {
	// Data is the whole archive, if that is short. Otherwise it is in an object of this size.
	Data   []byte `json:"data,omitempty"`
	Object string `json:"object,omitempty"`
	Size   int64  `json:"size,omitempty"`
}

// withoutOutput returns what is left of a result once its output, report and files are deleted.
func (r Result) withoutOutput() Result {
	r.Output, r.Archive, r.Report, r.ReportBytes = &Output{Lost: r.Output != nil && r.Output.Lost}, nil, nil, 0
	return r
}

// Tally is the verdict on a job with cases or tests, and their count.
type Tally struct {
	Cases  int `json:"cases"`
	Passed int `json:"passed"`
	// Verdict is empty in a result that an earlier release stored.
	Verdict api.Verdict `json:"verdict,omitempty"`
	// Score is nil there too, and after a checker's error.
	Score *float64 `json:"score"`
}

// describe adds the tally to a job. t may be nil.
func (t *Tally) describe(info *api.JobInfo) {
	if t == nil {
		return
	}
	info.Passed, info.CasesPassed = new(t.Passed == t.Cases), new(t.Passed)
	if t.Verdict != "" {
		info.Passed = new(t.Verdict == api.VerdictAccepted)
		info.Verdict, info.CasesTotal, info.Score = t.Verdict, new(t.Cases), t.Score
	}
}

type storedReport struct {
	V int `json:"v"`
	api.Report
}

// EncodeReport returns a report's stored form.
func EncodeReport(report api.Report) []byte {
	return codec.MustMarshal(storedReport{FormatVersion, report})
}

// DecodeReport reads a report's stored form.
func DecodeReport(data []byte) (api.Report, error) {
	var stored storedReport
	if err := codec.Unmarshal(data, &stored); err != nil {
		return api.Report{}, err
	}
	return stored.Report, codec.CheckVersion("the job's report", stored.V, FormatVersion)
}

// Output seals an attempt's output: readers get exactly these bytes.
type Output struct {
	Stdout Stream `json:"out"`
	Stderr Stream `json:"err"`
	Lost   bool   `json:"lost,omitempty"`
}

// IsInline reports whether the ledger itself has all of the output.
func (o Output) IsInline() bool {
	return int64(len(o.Stdout.Inline)) == o.Stdout.Bytes && int64(len(o.Stderr.Inline)) == o.Stderr.Bytes
}

// Stream is one sealed stream.
type Stream struct {
	Bytes     int64 `json:"bytes,omitempty"`
	Truncated bool  `json:"cut,omitempty"`
	// Inline is the whole stream if it is short, and else empty.
	Inline []byte `json:"inline,omitempty"`
}
