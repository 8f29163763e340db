//go:build linux

package files

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/sandq/sandq/internal/guest/wire"
)

// read sends no more than the file had when it was opened. So the length is
// known, and held against the cap, before the first byte.
func read(ctx context.Context, g guard, name string, call *wire.Read, out io.Writer) error {
	full, err := g.source(name)
	if err != nil {
		return err
	}
	file, n, err := openRegular(full, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	start, end := min(call.Offset, n.Size), n.Size
	if start < 0 {
		start = max(0, n.Size+start)
	}
	start, err = skipLines(ctx, file, start, end, call.FirstLine-1)
	if err == nil && call.Lines > 0 {
		end, err = skipLines(ctx, file, start, end, call.Lines)
	}
	if err != nil {
		return err
	}
	n.Offset, n.Length = start, end-start
	if call.Length > 0 {
		n.Length = min(n.Length, call.Length)
	}
	if n.Length > call.Limit {
		return tooLarge(n.Length, call.Limit)
	}
	return send(out, n.Entry, file)
}

func tooLarge(size, limit int64) error {
	return &wire.FileFault{Problem: wire.TooLarge, Reason: fmt.Sprintf("its %d bytes are more than the %d that may be read", size, limit)}
}

// skipLines returns the offset that is count lines after at, or end.
func skipLines(ctx context.Context, file *os.File, at, end, count int64) (int64, error) {
	if count <= 0 {
		return at, nil
	}
	buffer := make([]byte, min(end-at, bufferBytes))
	for at < end {
		if ctx.Err() != nil {
			return 0, errors.New("finding those lines takes too long")
		}
		rest := buffer[:min(end-at, bufferBytes)]
		if _, err := file.ReadAt(rest, at); errors.Is(err, io.EOF) {
			return 0, errShrank
		} else if err != nil {
			return 0, err
		}
		at += int64(len(rest))
		for found := true; found; {
			if _, rest, found = bytes.Cut(rest, []byte{'\n'}); found {
				count--
				if count == 0 {
					return at - int64(len(rest)), nil
				}
			}
		}
	}
	return end, nil
}

// pack sends a tree. What it cannot send has an entry with a Fault.
func pack(ctx context.Context, g guard, name string, call *wire.Pack, out io.Writer) error {
	top, err := g.lookUp(name, true)
	if err != nil {
		return err
	}
	left := call.Limit
	return walk(ctx, top, func(n node) error {
		if matches(call.Exclude, n.Path) {
			return fs.SkipDir
		}
		if n.Fault == nil && n.Kind != wire.KindDir && n.Kind != wire.KindSymlink {
			file, opened, err := n.open()
			if err == nil {
				defer file.Close()
				if opened.Size <= left {
					left -= opened.Size
					opened.Path, opened.Length = n.Path, opened.Size
					return send(out, opened.Entry, file)
				}
				err = tooLarge(opened.Size, left)
			}
			n.Fault = fault(err)
		}
		if n.Fault != nil && n.Path == "." {
			return n.Fault
		}
		return wire.WriteEntry(out, n.Entry)
	})
}

// open leaves a pipe alone, since opening it would wake whoever waits to write.
func (n *node) open() (*os.File, node, error) {
	if err := n.mustBeRegular(); err != nil {
		return nil, node{}, err
	}
	return openRegular(n.full, os.O_RDONLY)
}
