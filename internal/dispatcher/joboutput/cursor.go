package joboutput

import (
	"context"
	"math"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
)

// Position is a place in a job's output.
type Position struct {
	Attempt int
	results.Offsets
}

// Cursor reads the output of a running or final job, one chunk at a time. It needs a Close.
type Cursor struct {
	reader *Reader
	at     Position
	end    results.Offsets
	// sealed is nil while the job runs.
	sealed *queue.Output
	token  string
	// A final job's output is read from its archive, if it has one. Any other is replayed from JetStream.
	archive *archived
	replay  *results.Replay
	lost    bool
}

// Cursor returns a cursor that needs an Update before its first Next.
func (r *Reader) Cursor(from Position) *Cursor { return &Cursor{reader: r, at: from} }

// Update gives the cursor the job's latest record. A new attempt is read from its start.
// A final record must be the last.
func (c *Cursor) Update(record *queue.Record) {
	if c.at.Attempt != record.Attempts() {
		c.at = Position{Attempt: record.Attempts()}
		c.replay = nil
	}
	if !record.Status().Final() {
		if c.replay == nil || c.token != record.Token() {
			c.token = record.Token()
			c.replay = c.reader.results.Replay(c.token, c.at.Offsets)
		}
		c.end = results.Offsets{Stdout: math.MaxInt64, Stderr: math.MaxInt64}
		return
	}
	c.sealed = new(record.Output())
	c.end = results.Offsets{Stdout: c.sealed.Stdout.Bytes, Stderr: c.sealed.Stderr.Bytes}
	if where := record.Result.Archive; where != nil {
		c.archive = &archived{objects: c.reader.blobs.Objects, where: where}
	} else {
		c.replay = c.reader.results.ReplayFormat1(record.Token(), c.at.Offsets)
	}
}

// Close ends any read from the store.
func (c *Cursor) Close() {
	if c.archive != nil {
		c.archive.close()
	}
}

// Position returns the place after the last chunk.
func (c *Cursor) Position() Position { return c.at }

// Lost reports whether the output of a final job ended before its sealed size.
func (c *Cursor) Lost() bool { return c.lost }

// MaxNextBytes is the most memory that the next chunk needs.
func (c *Cursor) MaxNextBytes() int64 {
	if c.archive != nil {
		return min(c.end.Stdout+c.end.Stderr, results.MaxChunkBytes) + min(c.archive.where.Size, blobs.ChunkBytes)
	}
	left := max(c.end.Stdout-c.at.Stdout, c.end.Stderr-c.at.Stderr, 0)
	return min(left, results.MaxChunkBytes)
}

// KeepsBuffers reports whether the cursor holds that memory between two chunks as well.
func (c *Cursor) KeepsBuffers() bool { return c.archive != nil }

// Next returns the next chunk, or nil if no more is stored.
func (c *Cursor) Next(ctx context.Context) (*results.Chunk, error) {
	chunk, err := c.read(ctx)
	if chunk != nil {
		*c.at.Of(chunk.Stream) = chunk.Offset + int64(len(chunk.Data))
	}
	return chunk, err
}

func (c *Cursor) read(ctx context.Context) (chunk *results.Chunk, err error) {
	if c.sealed == nil {
		return c.replay.Next(ctx, c.end)
	}
	if c.sealed.IsInline() {
		return c.readInline(), nil
	}
	if c.archive != nil {
		chunk, err = c.archive.nextChunk(ctx, c.at.Offsets, c.end)
	} else {
		chunk, err = c.replay.NextSealed(ctx, c.end)
	}
	if isLost(err) {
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
