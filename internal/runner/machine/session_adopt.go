//go:build linux

package machine

import (
	"context"
	"encoding/json"
	"errors"
	"os"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/runner"
)

// Sessions returns the sessions that Open took over from an earlier process.
func (r *Machine) Sessions() []runner.Session { return r.adopted }

// adoptSessions kills what is left of the jobs that were running in them. It
// destroys any that it cannot take over.
func (r *Machine) adoptSessions(ctx context.Context) error {
	dirs, _ := os.ReadDir(r.sessionDir(""))
	for _, dir := range dirs {
		s := r.newSession(dir.Name())
		err := s.adopt(ctx)
		if version, ok := errors.AsType[*codec.VersionError](err); ok && version.Got > version.Newest || err != nil && ctx.Err() != nil {
			return err
		}
		if err == nil {
			r.adopted = append(r.adopted, s)
			continue
		}
		if err := s.Destroy(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) adopt(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, killGrace)
	defer cancel()
	data, err := os.ReadFile(s.path(sessionFileName))
	if err == nil {
		err = json.Unmarshal(data, &s.file)
	}
	if err == nil {
		err = codec.CheckVersion("the session in "+s.path(""), s.file.V, sessionFileVersion)
	}
	if err != nil {
		return err
	}
	s.track()
	s.lingering = s.groups.runs()
	for _, run := range s.lingering {
		if _, err := os.Stat(s.path(run)); err == nil {
			if err := errors.Join(s.groups.kill(ctx, run, false), os.Remove(s.path(run))); err != nil {
				return err
			}
		}
	}
	if err := errors.Join(s.Check(ctx), s.groups.setBusy(false), s.groups.setQuota(s.file.CPUs)); err != nil {
		return err
	}
	if run, err := os.ReadFile(s.path(interpreterFile)); err == nil {
		s.python = s.watchInterpreter(string(run))
	}
	return nil
}

// mark notes that a run belongs to an unfinished job, until the result is called.
func (s *Session) mark(run string) (unmark func(), err error) {
	if s.passing {
		return func() {}, nil
	}
	return func() { _ = os.Remove(s.path(run)) }, os.WriteFile(s.path(run), nil, 0o600)
}
