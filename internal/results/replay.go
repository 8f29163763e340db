package results

import (
	"context"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/codec"
)

// Offsets are positions in the two streams of an attempt.
type Offsets struct{ Stdout, Stderr int64 }

// Of returns the position in one stream.
func (o *Offsets) Of(stream api.Stream) *int64 {
	if stream == api.Stderr {
		return &o.Stderr
	}
	return &o.Stdout
}

// Reached reports whether o is at or past end in both streams.
func (o Offsets) Reached(end Offsets) bool { return o.Stdout >= end.Stdout && o.Stderr >= end.Stderr }

// Chunk is a piece of a stream.
type Chunk struct {
	Stream api.Stream
	Offset int64
	Data   []byte
}

// Replay reads the stored output of one attempt, each byte once and in order.
type Replay struct {
	// At is how far it has come.
	At Offsets

	token  string
	cursor *bus.Cursor
}

// Replay starts at an offset in the output of the running attempt with this token.
func (s *Store) Replay(token string, from Offsets) *Replay {
	return &Replay{At: from, token: token, cursor: s.bus.JetStream.Cursor(bus.OutputStream, liveSubject(token), time.Time{})}
}

// ReplayFormat1 is Replay for a final job whose output was stored in format 1.
func (s *Store) ReplayFormat1(token string, from Offsets) *Replay {
	return &Replay{At: from, token: token, cursor: s.bus.JetStream.Cursor(bus.OutputStream, format1Subject(token), earliestOutput(token))}
}

// Next returns the next chunk before end, or nil if none is stored now.
func (r *Replay) Next(ctx context.Context, end Offsets) (*Chunk, error) {
	return r.next(ctx, end, false)
}

func (r *Replay) next(ctx context.Context, end Offsets, sealed bool) (*Chunk, error) {
	expectedBytes := min(max(end.Stdout, end.Stderr), MaxChunkBytes)
	for !r.At.Reached(end) {
		stored, err := r.cursor.Next(ctx, expectedBytes, sealed)
		if stored == nil {
			return nil, err
		}
		if stored.Header.Get(tokenHeader) != r.token {
			continue
		}
		var msg api.OutputMessage
		if err := codec.Unmarshal(stored.Data, &msg); err != nil {
			return nil, err
		}
		if err := codec.CheckVersion("stored output", msg.V, api.MessageVersion); err != nil {
			return nil, err
		}
		// Anything but the very next bytes is a repeat, or comes after a gap.
		at := r.At.Of(msg.Stream)
		from, to := *at-msg.Offset, min(int64(len(msg.Data)), *end.Of(msg.Stream)-msg.Offset)
		if from >= 0 && from < to {
			chunk := &Chunk{Stream: msg.Stream, Offset: *at, Data: msg.Data[from:to]}
			*at += to - from
			return chunk, nil
		}
		if from < 0 {
			// The bytes of the gap may be older than the token says, if the worker's clock was ahead.
			r.cursor.IncludeOlder()
		}
	}
	return nil, nil
}

// NextSealed is Next for output that is known to reach end. It returns nil only
// there, and bus.ErrMissing if the rest is gone.
func (r *Replay) NextSealed(ctx context.Context, end Offsets) (*Chunk, error) {
	for {
		chunk, err := r.next(ctx, end, true)
		if chunk != nil || err != nil || r.At.Reached(end) {
			return chunk, err
		}
		if !r.cursor.IncludeOlder() {
			return nil, bus.ErrMissing
		}
	}
}
