//go:build linux

package runner

import (
	"context"
	"errors"
	"io"
	"time"
)

// Freeze stops all its processes. File calls go on working.
func (s *Session) Freeze(ctx context.Context) error {
	s.freezer.Lock()
	defer s.freezer.Unlock()
	return s.freeze(ctx)
}

func (s *Session) freeze(ctx context.Context) error {
	err := s.groups.setFrozen(true)
	for err == nil && !s.groups.frozen() {
		time.Sleep(time.Millisecond)
		err = ctx.Err()
	}
	return err
}

// Thaw undoes Freeze.
func (s *Session) Thaw() error {
	s.freezer.Lock()
	defer s.freezer.Unlock()
	return s.groups.setFrozen(false)
}

// Snapshot writes the session's files as they are at one moment. Its processes
// stand still meanwhile.
func (s *Session) Snapshot(ctx context.Context, w io.Writer) error {
	s.freezer.Lock()
	defer s.freezer.Unlock()
	paused := s.groups.frozen()
	err := s.freeze(ctx)
	if err == nil {
		err = s.Files().Snapshot(ctx, w)
	}
	return errors.Join(err, s.groups.setFrozen(paused))
}
