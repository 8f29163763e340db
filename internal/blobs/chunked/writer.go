package chunked

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/restic/chunker"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

const (
	// Changing any of these four would make new chunks differ from all that are stored.
	polynomial    = chunker.Pol(0x29095dcd6added)
	minChunkBytes = 256 << 10
	maxChunkBytes = 2 << 20
	averageBits   = 18

	// chunksAtOnce bounds the chunks of one stream that are being stored or fetched together.
	chunksAtOnce = 4
	// chunksPerRound is how many chunks are stored before they get their indexes, which keeps them from expiring.
	chunksPerRound = 256
)

// encoders has each *zstd.Encoder that is not in use. One takes several MiB, which an idle worker gives back.
var encoders = sync.Pool{New: func() any {
	// These options are valid, so it cannot fail.
	e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(maxChunkBytes), zstd.WithEncoderConcurrency(1))
	return e
}}

// compress appends one zstd frame to dst.
func compress(src, dst []byte) []byte {
	encoder := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(encoder)
	return encoder.EncodeAll(src, dst)
}

// Options say how a stream is written.
type Options struct {
	Store   Store
	Urgency queue.Urgency
	// Trusted has the digests that are taken to be in the store. All others are looked for there.
	Trusted map[string]bool
	// Reserve waits until the process has memory for one more chunk.
	Reserve func(context.Context) (release func(), err error)
}

// Writer stores one stream. It is for one goroutine, and needs a Finish or a Wait.
type Writer struct {
	Options
	ctx     context.Context
	fail    context.CancelCauseFunc
	tasks   errgroup.Group
	cutter  *chunker.BaseChunker
	indexer indexer

	buffer []byte
	// unindexed has the chunks of this round, and sinceCut those since the last Cut. Tasks fill them in.
	unindexed, sinceCut []*Part

	mu     sync.Mutex
	stored []string
}

// NewWriter returns a writer that lasts as long as ctx.
func NewWriter(ctx context.Context, options Options) *Writer {
	w := &Writer{Options: options, cutter: newCutter()}
	w.ctx, w.fail = context.WithCancelCause(ctx)
	w.tasks.SetLimit(chunksAtOnce)
	w.indexer = indexer{put: w.put, link: w.link}
	return w
}

func newCutter() *chunker.BaseChunker {
	return chunker.NewBase(polynomial, chunker.WithBaseBoundaries(minChunkBytes, maxChunkBytes), chunker.WithBaseAverageBits(averageBits))
}

func (w *Writer) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		end := w.cutter.NextSplitPoint(rest)
		if end < 0 {
			w.buffer = append(w.buffer, rest...)
			break
		}
		w.buffer = append(w.buffer, rest[:end]...)
		rest = rest[end:]
		if err := w.endChunk(); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// Cut ends the present chunk, and returns the chunks that were written since the last Cut. They have
// their values once Finish or Wait has returned nil.
func (w *Writer) Cut() ([]*Part, error) {
	if len(w.buffer) > 0 {
		w.cutter = newCutter()
		if err := w.endChunk(); err != nil {
			return nil, err
		}
	}
	chunks := w.sinceCut
	w.sinceCut = nil
	return chunks, nil
}

// Reuse adds chunks of an earlier stream, in place of their bytes. It must follow a Cut.
func (w *Writer) Reuse(chunks []*Part) error {
	for _, chunk := range chunks {
		if !w.Trusted[chunk.Digest] {
			w.start(func() error { return w.require(chunk.Digest) })
		}
		if err := w.addToRound(chunk); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) require(digest string) error {
	has, err := w.Store.Has(w.ctx, digest)
	if err == nil && !has {
		return ErrMissing
	}
	return err
}

func (w *Writer) endChunk() error {
	release, err := w.Reserve(w.ctx)
	if err != nil {
		return cmp.Or(context.Cause(w.ctx), err)
	}
	plain, chunk := w.buffer, new(Part)
	w.buffer = make([]byte, 0, 2*minChunkBytes)
	w.start(func() (err error) {
		defer release()
		frame := compress(plain, make([]byte, 0, len(plain)+len(plain)/128))
		chunk.Size = int64(len(frame))
		chunk.Digest, err = w.put(frame)
		return err
	})
	w.sinceCut = append(w.sinceCut, chunk)
	return w.addToRound(chunk)
}

func (w *Writer) start(task func() error) {
	w.tasks.Go(func() error {
		if err := task(); err != nil {
			w.fail(err)
		}
		return nil
	})
}

func (w *Writer) put(data []byte) (string, error) {
	digest := api.Digest(data)
	if w.Trusted[digest] {
		return digest, nil
	}
	stored, err := w.Store.Put(w.ctx, digest, data, w.Urgency)
	if stored {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.stored = append(w.stored, digest)
	}
	return digest, err
}

func (w *Writer) link(digest string, parts []string) error {
	err := w.Store.Link(w.ctx, digest, parts)
	if _, missing := errors.AsType[*queue.MissingBlobError](err); missing {
		return ErrMissing
	}
	return err
}

func (w *Writer) addToRound(chunk *Part) error {
	w.unindexed = append(w.unindexed, chunk)
	if len(w.unindexed) < chunksPerRound {
		return context.Cause(w.ctx)
	}
	return w.endRound()
}

func (w *Writer) endRound() error {
	if err := w.Wait(); err != nil {
		return err
	}
	for _, chunk := range w.unindexed {
		if err := w.indexer.add(0, *chunk); err != nil {
			w.fail(err)
			return err
		}
	}
	w.unindexed = nil
	return nil
}

// Wait returns once no chunk is being stored, with the writer's first failure.
func (w *Writer) Wait() error {
	_ = w.tasks.Wait() // tasks report through fail
	return context.Cause(w.ctx)
}

// Finish returns the top of the stream's tree. That goes after some minutes unless something pins it.
func (w *Writer) Finish() (Part, error) {
	_, err := w.Cut()
	if err := cmp.Or(w.endRound(), err); err != nil {
		return Part{}, err
	}
	return w.indexer.finish()
}

// Stored returns the blobs that the writer has added to the store. It must follow a Finish or a Wait.
func (w *Writer) Stored() []string { return w.stored }
