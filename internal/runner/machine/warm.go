//go:build linux

package machine

import (
	"context"
	"slices"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// maxWarmStarts is how often a sandbox starts an interpreter that keeps dying.
const maxWarmStarts = 3

// warmUp decides whether the staged job is a fork, and starts the interpreter for the first that is.
func (s *Sandbox) warmUp(ctx context.Context, job *runner.Job, spec *wire.Stage) error {
	w, run := &s.warmth, &s.staged.run
	if w.staged = false; job.Warm == nil {
		return nil
	}
	if w.model == nil {
		w.setModel(job.Warm, s.image)
	}
	w.staged = !spec.Restored && spec.User == w.model.User && spec.Cwd == w.model.Workdir
	w.staged = w.suits(run) && !w.configuresPreload(ctx, job)
	if w.staged && w.warmed == nil && w.starts < maxWarmStarts {
		w.starts++
		// A job that is called off meanwhile must not leave the sandbox in doubt.
		starting, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*createTimeout)
		defer cancel()
		reply, err := s.link.call(starting, wire.Request{Warm: w.model})
		if s.broken = err; err != nil {
			return err
		}
		if w.warmed = reply.Warmed; w.warmed != nil && w.warmed.Failure != "" {
			job.Warm.Failed(w.warmed.Failure)
		}
	}
	w.staged = w.staged && w.warmed != nil && w.warmed.Failure == "" &&
		!slices.ContainsFunc(spec.Files, func(f wire.File) bool { return w.disturbedBy(f.Path) })
	run.Warm = w.staged
	return nil
}
