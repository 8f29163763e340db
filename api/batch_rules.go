package api

import (
	"cmp"
	"maps"
)

// Validate checks all that can be known without the templates, and returns the first fault.
func (r *BatchRequest) Validate() *Error {
	if r.ID == "_" {
		return Invalid("id", `is "_", which stands for no batch in result subjects`).Suggest("Use another id.")
	}
	if err := (&JobRequest{ID: r.ID, Name: r.Name, Labels: r.Labels}).validateNames(); err != nil {
		return err
	}
	return cmp.Or(validateRetention(r.RetentionS), r.Defaults.Validate())
}

// Validate checks all that can be known without the templates, and returns the first fault.
func (d *BatchDefaults) Validate() *Error {
	env := 0
	for name, value := range d.Env {
		env += len(name) + len(value)
	}
	sample := d.Apply(JobRequest{Code: new("")})
	err := cmp.Or(sample.Validate(), tooLong("env", env, MaxDefaultEnvBytes), tooLong("language", len(d.Language), MaxNameBytes))
	if err != nil {
		return err.Under("defaults.")
	}
	return nil
}

// Apply returns a row's job with the defaults filled in.
func (d *BatchDefaults) Apply(job JobRequest) JobRequest {
	job.Template = cmp.Or(job.Template, d.Template)
	job.Priority = cmp.Or(job.Priority, d.Priority, PriorityLow)
	job.Limits = job.Limits.Or(d.Limits)
	if job.Code != nil && job.Tests == nil {
		job.Language = cmp.Or(job.Language, d.Language)
		job.BuildLimits = job.BuildLimits.Or(d.BuildLimits)
	}
	if len(d.Env) > 0 {
		own := job.Env
		job.Env = maps.Clone(d.Env)
		maps.Copy(job.Env, own)
	}
	return job
}

// Validate checks all that can be known without the row's template, and returns the first fault.
func (r *BatchRow) Validate() *Error {
	switch {
	case r.Line < 1:
		return Invalid("line", "is %d", r.Line).Suggest("Number the rows from 1.")
	case r.Line > MaxBatchLine:
		return Exceeded("line", MaxBatchLine, "is above the limit of %d", int64(MaxBatchLine))
	case r.Job.ID != "":
		return Invalid("id", "is set, but a row's id derives from its batch and line").Suggest("Put your own key in name or labels instead.")
	case r.Job.Session != "":
		return Invalid("session", "is set, but the rows of a batch run in any order").Suggest("Submit the job by itself, or run the row from a snapshot of the session.")
	}
	return r.Job.Validate()
}
