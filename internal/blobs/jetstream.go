package blobs

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/bus"
)

const (
	// ChunkBytes is how much of a blob is written or read at a time.
	ChunkBytes   = 512 << 10
	offsetHeader = "Sandq-Offset"
)

// JetStream keeps each object as messages on one subject, each with its offset in
// a header. JetStream's own object store would make a consumer for every read.
type JetStream struct{ js *bus.JetStream }

// NewJetStream returns the objects in the stream for blobs.
func NewJetStream(js *bus.JetStream) *JetStream { return &JetStream{js: js} }

// Write is part of Backend.
func (o *JetStream) Write(ctx context.Context, name string, content io.Reader, expected int64) (int64, error) {
	buf := make([]byte, o.BufferBytes(expected))
	var size int64
	for {
		n, readErr := fill(content, buf)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return 0, readErr
		}
		if n > 0 {
			header := bus.Header{offsetHeader: {strconv.FormatInt(size, 10)}}
			if err := o.js.Append(ctx, &bus.Message{Subject: bus.BlobsPrefix + name, Header: header, Data: buf[:n]}); err != nil {
				return 0, err
			}
			size += int64(n)
		}
		if errors.Is(readErr, io.EOF) {
			return size, nil
		}
	}
}

// BufferBytes is part of Backend.
func (o *JetStream) BufferBytes(size int64) int64 { return bufferFor(size, ChunkBytes) }

// bufferFor returns the size of a buffer, up to most, into which content of this size can be read to its end.
func bufferFor(size, most int64) int64 {
	if size < 0 {
		return most
	}
	return min(size+1, most)
}

// fill differs from io.ReadFull in keeping the end of the content apart from a
// reader's own io.ErrUnexpectedEOF.
func fill(r io.Reader, buf []byte) (n int, err error) {
	for n < len(buf) && err == nil {
		var more int
		more, err = r.Read(buf[n:])
		n += more
	}
	return n, err
}

// Has is part of Backend.
func (o *JetStream) Has(ctx context.Context, name string, size int64) (bool, error) {
	if size == 0 {
		return true, nil
	}
	chunks, err := o.js.Count(ctx, bus.BlobsStream, bus.BlobsPrefix+name)
	return chunks == (size+ChunkBytes-1)/ChunkBytes, err
}

// Read is part of Backend.
func (o *JetStream) Read(ctx context.Context, name string, size int64) io.ReadCloser {
	return io.NopCloser(&objectReader{ctx: ctx, cursor: o.js.Cursor(bus.BlobsStream, bus.BlobsPrefix+name, time.Time{}), size: size})
}

type objectReader struct {
	ctx           context.Context
	cursor        *bus.Cursor
	size, fetched int64
	chunk         []byte
}

func (r *objectReader) Read(p []byte) (int, error) {
	if len(r.chunk) == 0 {
		if r.fetched >= r.size {
			return 0, io.EOF
		}
		msg, err := r.cursor.Next(r.ctx, min(r.size, ChunkBytes), true)
		if err != nil {
			return 0, err
		}
		if msg == nil || msg.Header.Get(offsetHeader) != strconv.FormatInt(r.fetched, 10) {
			return 0, ErrNotFound
		}
		r.chunk = msg.Data
		r.fetched += int64(len(msg.Data))
	}
	n := copy(p, r.chunk)
	r.chunk = r.chunk[n:]
	if len(r.chunk) == 0 {
		r.chunk = nil // a reader that waits keeps no memory
	}
	return n, nil
}

// List is part of Backend.
func (o *JetStream) List(ctx context.Context) ([]string, error) {
	subjects, err := o.js.Subjects(ctx, bus.BlobsStream, bus.BlobsPrefix+"*")
	names := make([]string, len(subjects))
	for i, subject := range subjects {
		names[i] = strings.TrimPrefix(subject, bus.BlobsPrefix)
	}
	return names, err
}

// Delete is part of Backend.
func (o *JetStream) Delete(ctx context.Context, name string) error {
	return o.js.Purge(ctx, bus.BlobsStream, bus.BlobsPrefix+name)
}
