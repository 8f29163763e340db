package joboutput

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/results/archive"
)

// archived reads the archive of a final job. It needs a close.
type archived struct {
	objects *blobs.Objects
	where   *queue.Archive
	// object is nil for an archive that is in the ledger, and both are before the first read.
	object io.ReadCloser
	pieces *archive.Reader
	// passed is how much of each stream has been read.
	passed results.Offsets
}

// next is for a caller who knows that another piece is due.
func (a *archived) next(ctx context.Context) (_ archive.Kind, data []byte, err error) {
	if a.pieces == nil {
		content := io.Reader(bytes.NewReader(a.where.Data))
		if a.where.Object != "" {
			if a.object, err = a.objects.Open(ctx, queue.Blob{Object: a.where.Object, Size: a.where.Size}); err != nil {
				return 0, nil, err
			}
			content = a.object
		}
		a.pieces = archive.NewReader(content)
	}
	kind, data, err := a.pieces.Next()
	if !backend.Temporary(err) && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)) {
		err = archive.ErrDamaged
	}
	return kind, data, err
}

// nextChunk returns the next output between two positions, or nil if they are the same.
func (a *archived) nextChunk(ctx context.Context, from, end results.Offsets) (*results.Chunk, error) {
	for !from.Reached(end) {
		kind, data, err := a.next(ctx)
		if err != nil {
			return nil, err
		}
		stream := api.Stdout
		switch kind {
		case archive.Stderr:
			stream = api.Stderr
		case archive.Report:
			continue
		}
		offset := *a.passed.Of(stream)
		*a.passed.Of(stream) += int64(len(data))
		first, last := max(*from.Of(stream), offset), min(*end.Of(stream), *a.passed.Of(stream))
		if first < last {
			return &results.Chunk{Stream: stream, Offset: first, Data: data[first-offset : last-offset]}, nil
		}
	}
	return nil, nil
}

func (a *archived) close() {
	if a.object != nil {
		_ = a.object.Close()
	}
}
