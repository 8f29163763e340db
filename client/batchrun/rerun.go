package batchrun

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/sandq/sandq/api"
)

// Rerun chooses rows of an earlier run of the same jobs. They run as a new batch, under their own
// lines, and with the earlier run's defaults. Only Defaults.Env is not stored, and must be given again.
type Rerun struct {
	// Results is the path of the earlier run's Out.
	Results string
	// A row is chosen if its result meets Filter, and it is on one of Lines if there are any.
	Filter api.ResultFilter
	Lines  []int64
	// Each limit that is set here replaces that of the rows and of their cases.
	Limits, BuildLimits api.Limits
}

// choice is the rows that a Rerun selects from the earlier results.
type choice struct {
	Rerun
	earlier state
	lines   map[int64]bool
}

func (r Rerun) choose() (*choice, error) {
	if refusal := r.Filter.Validate(); refusal != nil {
		return nil, refusal
	}
	file, err := os.Open(r.Results)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	c := &choice{Rerun: r, lines: map[int64]bool{}}
	if c.earlier, err = readState(r.Results); err != nil || c.earlier.Source == "" {
		return nil, fmt.Errorf("%s%s does not say how those rows were run. Repeat the \"sandq batch run\" with \"-o %[1]s\", which runs no row twice",
			r.Results, stateSuffix)
	}
	named := map[int64]bool{}
	for _, line := range r.Lines {
		named[line] = true
	}
	for job, err := range ReadResults(file) {
		if err != nil {
			return nil, fmt.Errorf("%s: %w", r.Results, err)
		}
		c.lines[job.Line] = r.Filter.Selects(job) && (len(named) == 0 || named[job.Line])
	}
	for _, line := range r.Lines {
		if _, found := c.lines[line]; !found {
			return nil, fmt.Errorf("%s has no result for line %d", r.Results, line)
		}
	}
	maps.DeleteFunc(c.lines, func(_ int64, chosen bool) bool { return !chosen })
	if len(c.lines) == 0 {
		return nil, refusal{ErrNothingChosen, fmt.Errorf("no row of %s matches the filters, so nothing was queued", r.Results)}
	}
	return c, nil
}

// takes reports whether a line is to run. A nil choice takes all.
func (c *choice) takes(line int64) bool { return c == nil || c.lines[line] }

func (c *choice) replaceLimits(job *api.JobRequest) {
	job.Limits = c.Limits.Or(job.Limits)
	if job.Code != nil {
		job.BuildLimits = c.BuildLimits.Or(job.BuildLimits)
	}
	for i := range job.Cases {
		if own := job.Cases[i].Limits; own != (api.Limits{}) {
			job.Cases[i].Limits = c.Limits.Or(own)
		}
	}
}

// digest is the same for the same choice from the same batch, so that a rerun too can be resumed.
func (c *choice) digest() (string, error) {
	data, err := canonical([]any{c.earlier.Batch, c.earlier.CreatedAt, slices.Sorted(maps.Keys(c.lines)), c.Limits, c.BuildLimits})
	return fmt.Sprintf("%x", sha256.Sum256(data)), err
}
