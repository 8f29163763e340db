package batchrun

import "github.com/sandq/sandq/api"

// Event is one of InvalidRow, Started, Superseded, MovedAside, TemplatesChanged,
// Progress, Waiting, OutputDeleted and Retrying. Later versions may add others.
type Event interface{ event() }

// InvalidRow reports a row that cannot run.
type InvalidRow struct {
	// Line is the row's line, from 1, or its position if rows are not one to a line.
	Line int64
	// TextLine is the line of text on which the row starts.
	TextLine int64
	Err      *api.Error
}

// Started reports the batch that the run has created or found.
type Started struct {
	Batch   *api.Batch
	Resumed bool
	// Rows counts the input's rows, and Invalid those of them that are skipped so far.
	Rows, Invalid int
}

// Superseded reports that the file at Path belonged to another batch, which may
// still be running.
type Superseded struct{ Path, BatchID string }

// MovedAside reports that the file at Path had other content, and is now at NewPath.
type MovedAside struct{ Path, NewPath string }

// TemplatesChanged reports that the rows which were submitted earlier have other versions of these templates than new ones get.
type TemplatesChanged struct{ Templates []string }

// Phase is a part of a run. A run may skip a phase, or repeat one.
type Phase string

// The phases, in order.
const (
	Checking   Phase = "checking"
	Submitting Phase = "submitting"
	Running    Phase = "running"
)

// Progress reports how many rows have been checked, submitted or had their result
// fetched. Each phase starts with one that has no rows done and no Batch.
type Progress struct {
	Phase       Phase
	Done, Total int64
	// Batch is the batch as it stands, while the phase is Running.
	Batch *api.Batch
}

// Waiting reports why no row is running, if the cause is not just a busy fleet.
type Waiting struct{ Reason string }

// OutputDeleted reports the first row whose output was deleted before the run could fetch it.
type OutputDeleted struct{ Line int64 }

// Retrying reports that some rows get a new job. Round counts the batch's retries from 1.
type Retrying struct {
	Round int
	Rows  int64
}

func (InvalidRow) event()       {}
func (Started) event()          {}
func (Superseded) event()       {}
func (MovedAside) event()       {}
func (TemplatesChanged) event() {}
func (Progress) event()         {}
func (Waiting) event()          {}
func (OutputDeleted) event()    {}
func (Retrying) event()         {}
