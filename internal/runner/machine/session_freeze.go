//go:build linux

package machine

import (
	"context"
	"errors"
	"io"
	"time"
)

// wholeSession is the weight of all of a session's motion.
const wholeSession = 1 << 30

// alone runs change once no job is being staged or started, and no foreground job runs.
func (s *Session) alone(ctx context.Context, change func() error) error {
	if err := s.motion.Acquire(ctx, wholeSession); err != nil {
		return err
	}
	defer s.motion.Release(wholeSession)
	return change()
}

// Freeze stops all its processes. File calls go on working.
func (s *Session) Freeze(ctx context.Context) error {
	return s.alone(ctx, func() error { return s.freeze(ctx) })
}

func (s *Session) freeze(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, killGrace)
	defer cancel()
	err := s.groups.setFrozen(true)
	for err == nil && !s.groups.frozen() {
		time.Sleep(time.Millisecond)
		err = ctx.Err()
	}
	return err
}

// Thaw undoes Freeze.
func (s *Session) Thaw(ctx context.Context) error {
	return s.alone(ctx, func() error { return s.groups.setFrozen(false) })
}

// Snapshot writes the session's files, between two foreground jobs. Its other
// processes stand still meanwhile.
func (s *Session) Snapshot(ctx context.Context, w io.Writer) error {
	if s.file.Runtime != "" {
		return lacks(s.file.Runtime, "snapshots")
	}
	return s.alone(ctx, func() error {
		paused := s.groups.frozen()
		err := s.freeze(ctx)
		if err == nil {
			err = s.Files().Snapshot(ctx, w)
		}
		return errors.Join(err, s.groups.setFrozen(paused))
	})
}
