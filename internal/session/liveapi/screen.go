//go:build linux

package liveapi

import (
	"bytes"
	"context"
	"io"
	"sync"
	"time"
)

const (
	// backlogBytes is how much of a terminal's latest output a client can ask for.
	backlogBytes = 256 << 10
	pieceBytes   = 32 << 10
	// viewerTimeout is how long output waits for a viewer. After that the viewer
	// misses some, and nothing waits for it until it has caught up.
	viewerTimeout = 2 * time.Second
)

// screen hands a terminal's output to any number of viewers.
type screen struct {
	mu      sync.Mutex
	changed *sync.Cond
	backlog bytes.Buffer
	// end is the count of all bytes so far.
	end     int64
	viewers map[*viewer]bool
	closed  bool
}

type viewer struct {
	offset int64
	late   bool
}

func newScreen() *screen {
	s := &screen{viewers: map[*viewer]bool{}}
	s.changed = sync.NewCond(&s.mu)
	return s
}

func (s *screen) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	s.changed.Broadcast()
}

func (s *screen) close() { s.change(func() { s.closed = true }) }

func (s *screen) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		piece := rest[:min(len(rest), pieceBytes)]
		rest = rest[len(piece):]
		s.change(func() {
			s.awaitViewers(s.end + int64(len(piece)) - backlogBytes)
			s.backlog.Next(max(0, s.backlog.Len()+len(piece)-backlogBytes))
			s.backlog.Write(piece)
			s.end += int64(len(piece))
		})
	}
	return len(p), nil
}

// awaitViewers waits until each viewer has passed the offset, or is late.
func (s *screen) awaitViewers(offset int64) {
	for v := range s.viewers {
		if v.late || v.offset >= offset {
			continue
		}
		timer := time.AfterFunc(viewerTimeout, func() { s.change(func() { v.late = true }) })
		for s.viewers[v] && !v.late && v.offset < offset {
			s.changed.Wait()
		}
		timer.Stop()
	}
}

// attach adds a viewer at the offset, or as near to it as the backlog allows.
func (s *screen) attach(offset int64) (v *viewer, detach func()) {
	s.change(func() {
		v = &viewer{offset: min(max(offset, s.end-int64(s.backlog.Len())), s.end)}
		s.viewers[v] = true
	})
	return v, func() { s.change(func() { delete(s.viewers, v) }) }
}

// next waits for output, and returns it with its offset. It returns io.EOF after the last.
func (s *screen) next(ctx context.Context, v *viewer) (data []byte, offset int64, err error) {
	defer context.AfterFunc(ctx, func() { s.change(func() {}) })()
	s.change(func() {
		for v.offset == s.end && !s.closed && ctx.Err() == nil {
			v.late = false
			s.changed.Wait()
		}
		start := s.end - int64(s.backlog.Len())
		offset = max(v.offset, start)
		data = s.backlog.Bytes()[offset-start:]
		data = bytes.Clone(data[:min(len(data), pieceBytes)])
		v.offset = offset + int64(len(data))
	})
	err = ctx.Err()
	if err == nil && len(data) == 0 {
		err = io.EOF
	}
	return data, offset, err
}
