package api

import (
	"fmt"
	"slices"
)

// ResultFilter selects final jobs. A job must meet every field that is set.
type ResultFilter struct {
	// A job must have one of Statuses, and one of Verdicts. Any job in which a checker failed counts as VerdictCheckerError too.
	Statuses []Status
	Verdicts []Verdict
	// Label is KEY=VALUE, or KEY for any value.
	Label string
}

// IsZero reports whether the filter selects all jobs.
func (f ResultFilter) IsZero() bool { return len(f.Statuses)+len(f.Verdicts) == 0 && f.Label == "" }

// Validate refuses a status or a verdict that does not exist.
func (f ResultFilter) Validate() *Error {
	if err := allAmong("status", f.Statuses, Statuses()); err != nil {
		return err.Suggest("%s To select by words such as accepted, use verdict.", err.Suggestion)
	}
	return allAmong("verdict", f.Verdicts, Verdicts())
}

func allAmong[T ~string](field string, values, known []T) *Error {
	for _, value := range values {
		if !slices.Contains(known, value) {
			return Invalid(field, "is %s", Quote(string(value))).Suggest("Use one of %s.", fmt.Sprint(known))
		}
	}
	return nil
}

// Selects reports whether a job meets the filter.
func (f ResultFilter) Selects(job *JobInfo) bool {
	checkerFailed := job.Verdict != "" && job.Score == nil
	return (len(f.Statuses) == 0 || slices.Contains(f.Statuses, job.Status)) &&
		(len(f.Verdicts) == 0 || slices.Contains(f.Verdicts, job.Verdict) || checkerFailed && slices.Contains(f.Verdicts, VerdictCheckerError)) &&
		(f.Label == "" || HasLabel(job.Labels, f.Label))
}

// HasLabel reports whether labels has the wanted KEY or KEY=VALUE. A key may have an equals sign too.
func HasLabel(labels map[string]string, wanted string) bool {
	for key, value := range labels {
		if wanted == key || wanted == key+"="+value {
			return true
		}
	}
	return false
}
