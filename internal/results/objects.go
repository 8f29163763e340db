package results

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// An object is the content of a blob: messages on one subject, each with its
// offset in a header. JetStream's own object store would make a consumer per read.
const (
	// ObjectChunkBytes is how much of an object is read at a time.
	ObjectChunkBytes = 512 << 10
	offsetHeader     = "Sandq-Offset"
)

// WriteObject stores content under a new name, and returns its size. An error
// of the reader is returned as it is.
func (s *Store) WriteObject(ctx context.Context, name string, content io.Reader) (int64, error) {
	buf := make([]byte, ObjectChunkBytes)
	var size int64
	for {
		n, readErr := fill(content, buf)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return 0, readErr
		}
		if n > 0 {
			header := nats.Header{offsetHeader: {strconv.FormatInt(size, 10)}}
			if err := s.store(ctx, &nats.Msg{Subject: blobsPrefix + name, Header: header, Data: buf[:n]}); err != nil {
				return 0, err
			}
			size += int64(n)
		}
		if errors.Is(readErr, io.EOF) {
			return size, nil
		}
	}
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

// HasObject reports whether the server still has every chunk of an object.
func (s *Store) HasObject(ctx context.Context, name string, size int64) (bool, error) {
	if size == 0 {
		return true, nil
	}
	// Its replies are small, but the server drops calls of all clients once too many are waiting.
	if err := s.fetches.acquire(ctx, leastFetchBytes); err != nil {
		return false, err
	}
	defer s.fetches.room.Release(leastFetchBytes)
	// A handle is not safe for concurrent calls of Info, so this has its own.
	stream, err := s.js.Stream(ctx, blobsStream)
	if err != nil {
		return false, classify(err)
	}
	subject := blobsPrefix + name
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(subject))
	if err != nil {
		return false, classify(err)
	}
	return int64(info.State.Subjects[subject]) == (size+ObjectChunkBytes-1)/ObjectChunkBytes, nil
}

// ReadObject returns a reader of exactly size bytes, or of ErrMissing.
func (s *Store) ReadObject(ctx context.Context, name string, size int64) io.Reader {
	return &objectReader{ctx: ctx, cursor: cursor{store: s, stream: blobsStream, subject: blobsPrefix + name, chunkBytes: min(size, ObjectChunkBytes)}, size: size}
}

type objectReader struct {
	ctx           context.Context
	cursor        cursor
	size, fetched int64
	chunk         []byte
}

func (r *objectReader) Read(p []byte) (int, error) {
	if len(r.chunk) == 0 {
		if r.fetched >= r.size {
			return 0, io.EOF
		}
		msg, err := r.cursor.next(r.ctx, true)
		if err != nil {
			return 0, err
		}
		if msg == nil || msg.Header.Get(offsetHeader) != strconv.FormatInt(r.fetched, 10) {
			return 0, ErrMissing
		}
		r.chunk = msg.Data
		r.fetched += int64(len(msg.Data))
	}
	n := copy(p, r.chunk)
	if r.chunk = r.chunk[n:]; len(r.chunk) == 0 {
		r.chunk = nil // a reader that waits keeps no memory
	}
	return n, nil
}

// Objects lists the names of all objects.
func (s *Store) Objects(ctx context.Context) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	stream, err := s.js.Stream(ctx, blobsStream) // not the shared one, whose cache Info writes
	if err != nil {
		return nil, classify(err)
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(blobsPrefix+"*"))
	if err != nil {
		return nil, classify(err)
	}
	for subject := range info.State.Subjects {
		names = append(names, strings.TrimPrefix(subject, blobsPrefix))
	}
	return names, nil
}

// DeleteObject removes whatever exists of an object.
func (s *Store) DeleteObject(ctx context.Context, name string) error {
	stream, err := s.stream(ctx, blobsStream)
	if err != nil {
		return err
	}
	return classify(stream.Purge(ctx, jetstream.WithPurgeSubject(blobsPrefix+name)))
}
