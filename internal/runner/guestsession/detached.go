//go:build linux

package guestsession

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/stdio"
	"github.com/sandq/sandq/internal/runner/verdict"
)

// detachedRun is a background job that runs on while its worker restarts. It is the JSON in the run's marker.
type detachedRun struct {
	V           int             `json:"v"`
	Run         string          `json:"run"`
	Limits      api.Limits      `json:"limits"`
	ProgramPath string          `json:"program_path"`
	Pipes       stdio.Suspended `json:"pipes"`
	State       []byte          `json:"state"`
}

// readDetachedRun finds none in a marker that is empty, or that was not written to its end.
func readDetachedRun(markerDir, run string) (job detachedRun, found bool) {
	data, err := os.ReadFile(filepath.Join(markerDir, run))
	found = err == nil && json.Unmarshal(data, &job) == nil && job.V == recordVersion
	return job, found
}

// detach has the guest hold the job's pipes, and returns a *runner.DetachedError. If the guest cannot, it kills the job.
func (j *stagedJob) detach(ctx context.Context, pipes *stdio.Pipes) error {
	s := j.session
	saved := detachedRun{V: recordVersion, Run: j.runID, Limits: j.job.Limits, ProgramPath: j.programPath}
	var err error
	saved.Pipes, err = pipes.Suspend(func(fds []int) error { return s.keepPipes(ctx, j.runID, fds) })
	if err != nil {
		return errors.Join(err, s.runs.kill(ctx, j.runID, false))
	}
	j.programPath = ""
	return &runner.DetachedError{Save: func(state []byte) error {
		saved.State = state
		data, err := json.Marshal(saved)
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(s.runs.markerDir, saved.Run), data, 0o600)
	}}
}

// keepPipes goes on if ctx has ended. Without descriptors, it has the guest let go of the run's pipes.
func (s *Session) keepPipes(ctx context.Context, run string, fds []int) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), verdict.KillGrace)
	defer cancel()
	reply, err := s.guest.Call(ctx, wire.SessionCall{Keep: run}, fds...)
	if err == nil && !reply.Done {
		return errors.New("its worker stopped, and its sandbox cannot keep a job through that")
	}
	return err
}

func (s *Session) resumable(saved detachedRun) runner.DetachedJob {
	state := saved.State
	saved.State = nil
	return runner.DetachedJob{State: state, Run: func(ctx context.Context, streams runner.Streams) (runner.Outcome, error) {
		j := newStagedJob(s, &runner.Job{Limits: saved.Limits, Background: true}, nil)
		j.runID, j.resumed, j.programPath = saved.Run, true, saved.ProgramPath
		defer j.Close()
		pipes, err := s.takeBackPipes(ctx, saved, streams)
		if err != nil {
			defer s.runs.retire(saved.Run)
			return runner.Outcome{}, errors.Join(err, s.runs.kill(ctx, saved.Run, false), os.Remove(filepath.Join(s.runs.markerDir, saved.Run)))
		}
		return j.run(ctx, pipes, streams)
	}}
}

func (s *Session) takeBackPipes(ctx context.Context, saved detachedRun, streams runner.Streams) (*stdio.Pipes, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), verdict.KillGrace)
	defer cancel()
	pipes, err := stdio.Resume(saved.Pipes, streams, func(index int) (*os.File, error) {
		return s.guest.KeptPipe(ctx, wire.KeptPipe{Run: saved.Run, Index: index})
	})
	_ = s.keepPipes(ctx, saved.Run, nil) // if it fails, so has the session
	return pipes, err
}
