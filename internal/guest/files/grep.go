//go:build linux

package files

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"regexp"

	"github.com/sandq/sandq/internal/guest/wire"
)

const (
	// A line above maxTextBytes is shown from leadBytes before its first match.
	maxTextBytes, leadBytes = 1000, 200
	// A file with a NUL among its first sniffBytes is binary.
	sniffBytes = 8000
)

type grepper struct {
	*results
	ctx     context.Context
	pattern *regexp.Regexp
	lines   *bufio.Reader
}

func (r *results) grep(ctx context.Context, top node, call *wire.Search) error {
	pattern, err := regexp.Compile(call.Regexp)
	if err != nil {
		return &wire.FileFault{Problem: wire.Invalid, Reason: "the pattern is broken"}
	}
	g := grepper{results: r, ctx: ctx, pattern: pattern, lines: bufio.NewReaderSize(nil, bufferBytes)}
	return walk(ctx, top, func(n node) (err error) {
		switch {
		case matches(call.Exclude, n.Path):
			return fs.SkipDir
		case n.Fault != nil:
			err = n.Fault
		case n.Path == "." && n.Kind != wire.KindDir, n.Kind == wire.KindFile && (call.Glob == "" || matches(call.Glob, n.Path)):
			err = g.scan(n)
		}
		if err == nil || n.Path == "." || errors.Is(err, errEnough) || ctx.Err() != nil {
			return err
		}
		return r.fail(n.Path, err)
	})
}

// scan holds one buffer of a file at a time, however long its lines are.
func (g grepper) scan(n node) error {
	file, opened, err := n.open()
	if err != nil {
		return err
	}
	defer file.Close()
	g.lines.Reset(g.section(file, 0, opened.Size))
	head, _ := g.lines.Peek(sniffBytes) // a failure comes again below
	binary := bytes.IndexByte(head, 0) >= 0
	for number, at := int64(1), int64(0); ; number++ {
		line, err := g.lines.ReadSlice('\n')
		size, long := int64(len(line)), false
		for ; errors.Is(err, bufio.ErrBufferFull); size += int64(len(line)) {
			line, err = g.lines.ReadSlice('\n')
			long = true
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if size == 0 {
			return nil
		}
		text := bytes.TrimSuffix(bytes.TrimSuffix(line, []byte{'\n'}), []byte{'\r'})
		length := size - int64(len(line)-len(text))
		var match []int
		if long {
			match = g.pattern.FindReaderIndex(bufio.NewReader(g.section(file, at, length)))
		} else {
			match = g.pattern.FindIndex(text)
		}
		if match != nil {
			entry := wire.Entry{Path: n.Path, Line: number, Binary: binary}
			if binary {
				return g.add(entry)
			}
			entry.Clipped = length > maxTextBytes
			if entry.Clipped {
				text = make([]byte, maxTextBytes)
				count, _ := file.ReadAt(text, at+min(max(0, int64(match[0])-leadBytes), length-maxTextBytes))
				text = text[:count] // short only if the file has shrunk
			}
			entry.Text = string(text)
			if err := g.add(entry); err != nil {
				return err
			}
		}
		at += size
	}
}

func (g grepper) section(file *os.File, offset, length int64) io.Reader {
	return timedReader{g.ctx, io.NewSectionReader(file, offset, length)}
}

// timedReader fails once its context has ended.
type timedReader struct {
	ctx    context.Context
	source io.Reader
}

func (r timedReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.source.Read(p)
}
