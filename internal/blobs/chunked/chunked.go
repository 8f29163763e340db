// Package chunked stores a stream of bytes as a tree of blobs, so that streams which are much alike share
// their room. The files of sessions and snapshots are stored this way.
//
// The stream is cut where its content says, into chunks of about half a MiB. Each chunk is a blob that holds
// one zstd frame. An index is a blob that lists chunks, or other indexes, and pins them. The digest of the
// top index names the stream. A blob that is no index is a whole stream in itself, as all were in format 1.
package chunked

import (
	"context"
	"errors"
	"io"

	"github.com/sandq/sandq/internal/queue"
)

// ErrMissing means that a blob which a tree was to share has gone from the store.
var ErrMissing = errors.New("a part that was stored earlier is gone")

// Store has one tenant's blobs. Its methods are those of [blobs.Parts].
type Store interface {
	Open(ctx context.Context, digest string) (io.ReadCloser, error)
	Has(ctx context.Context, digest string) (bool, error)
	Put(ctx context.Context, digest string, data []byte, urgency queue.Urgency) (stored bool, _ error)
	Link(ctx context.Context, digest string, parts []string) error
}

// Part is a chunk or an index.
type Part struct {
	Digest string `json:"digest"`
	// Size is the stored size of the chunk, or of all the chunks below the index.
	Size int64 `json:"size"`
}

// An index is indexMagic, and then this type in msgpack.
type index struct {
	V int `json:"v"`
	// Height is 0 if the parts are chunks.
	Height int    `json:"height"`
	Parts  []Part `json:"parts"`
}

const (
	indexMagic   = "sandq-index\n"
	indexVersion = 1
)
