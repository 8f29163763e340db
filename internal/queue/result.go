package queue

import (
	"time"

	"github.com/sandq/sandq/api"
)

// Result is what a worker knows of a job's end.
type Result struct {
	ExitCode    *int          `json:"exit,omitempty"`
	Signal      int           `json:"signal,omitempty"`
	Run         time.Duration `json:"run,omitempty"`
	CPU         time.Duration `json:"cpu,omitempty"`
	PeakMemory  int64         `json:"memory,omitempty"`
	ImageDigest string        `json:"image,omitempty"`
	Error       *api.Error    `json:"error,omitempty"`
	Output      *Output       `json:"output,omitempty"`
	// Blobs are those of the tenant that must stay for as long as the job does.
	Blobs []string `json:"-"`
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
