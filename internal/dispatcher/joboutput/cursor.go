package joboutput

import (
	"context"
	"errors"
	"math"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
)

// Position is a place in a job's output.
type Position struct {
	Attempt int
	results.Offsets
}

// Cursor reads the output of a running or final job, one chunk at a time.
type Cursor struct {
	store *results.Store
	at    Position
	end   results.Offsets
	// sealed is nil while the job runs.
	sealed *queue.Output
	token  string
	replay *results.Replay
	lost   bool
}

// Cursor returns a cursor that needs an Update before its first Next.
func (r *Reader) Cursor(from Position) *Cursor { return &Cursor{store: r.results, at: from} }

// Update gives the cursor the job's latest record. A new attempt is read from its start.
func (c *Cursor) Update(record *queue.Record) {
	if c.at.Attempt != record.Attempts() {
		c.at = Position{Attempt: record.Attempts()}
		c.replay = nil
	}
	if c.replay == nil || c.token != record.Token() {
		c.token = record.Token()
		c.replay = c.store.Replay(c.token, c.at.Offsets)
	}
	c.sealed = nil
	c.end = results.Offsets{Stdout: math.MaxInt64, Stderr: math.MaxInt64}
	if record.Status().Final() {
		c.sealed = new(record.Output())
		c.end = results.Offsets{Stdout: c.sealed.Stdout.Bytes, Stderr: c.sealed.Stderr.Bytes}
	}
}

// Position returns the place after the last chunk.
func (c *Cursor) Position() Position { return c.at }

// Lost reports whether the output of a final job ended before its sealed size.
func (c *Cursor) Lost() bool { return c.lost }

// MaxNextBytes is the most that the next chunk can have.
func (c *Cursor) MaxNextBytes() int64 {
	left := max(c.end.Stdout-c.at.Stdout, c.end.Stderr-c.at.Stderr, 0)
	return min(left, results.MaxChunkBytes)
}

// Next returns the next chunk, or nil if no more is stored.
func (c *Cursor) Next(ctx context.Context) (*results.Chunk, error) {
	chunk, err := c.read(ctx)
	if chunk != nil {
		*c.at.Of(chunk.Stream) = chunk.Offset + int64(len(chunk.Data))
	}
	return chunk, err
}

func (c *Cursor) read(ctx context.Context) (*results.Chunk, error) {
	if c.sealed == nil {
		return c.replay.Next(ctx, c.end)
	}
	if c.sealed.IsInline() {
		return c.readInline(), nil
	}
	chunk, err := c.replay.NextSealed(ctx, c.end)
	if errors.Is(err, bus.ErrMissing) {
		c.lost = true
		return nil, nil
	}
	return chunk, err
}

// readInline returns the rest of a stream that was short enough to be kept in the ledger.
func (c *Cursor) readInline() *results.Chunk {
	for _, whole := range []results.Chunk{{Stream: api.Stdout, Data: c.sealed.Stdout.Inline}, {Stream: api.Stderr, Data: c.sealed.Stderr.Inline}} {
		if at := *c.at.Of(whole.Stream); at < int64(len(whole.Data)) {
			return &results.Chunk{Stream: whole.Stream, Offset: at, Data: whole.Data[at:]}
		}
	}
	return nil
}
