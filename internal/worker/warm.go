//go:build linux

package worker

import (
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
)

// warm returns how a job that is not in a session may be a fork, or nil. The
// interpreter is more trusted than a job, so it never comes from a job's own image.
func (j *job) warm(ready *readyJob) *runner.Warm {
	spec, t := ready.spec, &ready.revision.Template
	if len(t.Preload) == 0 || spec.Cold || spec.Image != "" || spec.Code == nil && len(spec.Argv) < 2 || ready.builds() {
		return nil
	}
	model := readyJob{spec: &queue.Spec{Code: &queue.Content{}}, revision: ready.revision, inputs: &inputs{}}
	usual, own := t.SplitPreload()
	return &runner.Warm{Model: model.command(t.Limits), Hidden: usual, Preload: own, Failed: func(reason string) {
		j.log.Warn("a warm interpreter did not start, so Python jobs start as usual: correct the template's preload, or set warm: false",
			"template", t.Name, "reason", reason)
	}}
}
