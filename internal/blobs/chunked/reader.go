package chunked

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/retry"
)

// maxPartBytes is above the size of any chunk or index.
const maxPartBytes = 2 * maxChunkBytes

// Open returns the zstd frames of a stream, one after another. If temporary reports that a failure
// to fetch a part may pass, it tries again for as long as ctx lasts.
func Open(ctx context.Context, store Store, digest string, temporary func(error) bool) (io.ReadCloser, error) {
	top, err := store.Open(ctx, digest)
	if err != nil {
		return nil, err
	}
	content := bufio.NewReader(top)
	start, err := content.Peek(len(indexMagic))
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, top.Close())
	}
	if string(start) != indexMagic {
		return struct {
			io.Reader
			io.Closer
		}{content, top}, nil
	}
	defer top.Close()
	data, err := io.ReadAll(io.LimitReader(content, maxPartBytes))
	if err != nil {
		return nil, err
	}
	r := &reader{store: store, temporary: temporary, fetches: make(chan chan fetched, chunksAtOnce-1)}
	r.ctx, r.cancel = context.WithCancel(ctx)
	r.tasks.Go(func() {
		defer close(r.fetches)
		r.walkErr = r.walk(data)
	})
	return r, nil
}

// reader fetches a few chunks ahead.
type reader struct {
	store     Store
	temporary func(error) bool
	ctx       context.Context
	cancel    context.CancelFunc
	tasks     sync.WaitGroup
	// fetches has one channel for each chunk, in order. walkErr may be read once it is closed.
	fetches chan chan fetched
	walkErr error
	current fetched
}

type fetched struct {
	data []byte
	err  error
}

// walk starts to fetch each chunk below an index.
func (r *reader) walk(data []byte) error {
	var node index
	if err := codec.Unmarshal(bytes.TrimPrefix(data, []byte(indexMagic)), &node); err != nil {
		return fmt.Errorf("read an index of saved files: %w", err)
	}
	if err := codec.CheckVersion("an index of saved files", node.V, indexVersion); err != nil {
		return err
	}
	for _, part := range node.Parts {
		if err := r.visit(part, node.Height); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) visit(part Part, height int) error {
	if height > 0 {
		below := r.fetch(part.Digest)
		if below.err != nil {
			return below.err
		}
		return r.walk(below.data)
	}
	result := make(chan fetched, 1)
	select {
	case r.fetches <- result:
		r.tasks.Go(func() { result <- r.fetch(part.Digest) })
		return nil
	case <-r.ctx.Done():
		return r.ctx.Err()
	}
}

func (r *reader) fetch(digest string) (part fetched) {
	part.err = retry.While(r.ctx, r.temporary, func() error {
		content, err := r.store.Open(r.ctx, digest)
		if err != nil {
			return err
		}
		defer content.Close()
		buffer := bytes.NewBuffer(make([]byte, 0, 2*minChunkBytes))
		_, err = buffer.ReadFrom(io.LimitReader(content, maxPartBytes))
		part.data = buffer.Bytes()
		return err
	})
	return part
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.current.data) == 0 && r.current.err == nil {
		if next, more := <-r.fetches; more {
			r.current = <-next
		} else {
			r.current.err = cmp.Or(r.walkErr, io.EOF)
		}
	}
	if r.current.err != nil {
		return 0, r.current.err
	}
	n := copy(p, r.current.data)
	r.current.data = r.current.data[n:]
	return n, nil
}

func (r *reader) Close() error {
	r.cancel()
	r.tasks.Wait()
	return nil
}
