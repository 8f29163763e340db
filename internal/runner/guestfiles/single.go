//go:build linux

package guestfiles

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/jobspec"
)

var errNoAnswer = errors.New("the guest's answer is incomplete")

// Read implements runner.Files.
func (f Files) Read(ctx context.Context, name string, part api.FileRange, begin func(runner.Part) io.Writer) error {
	call := &wire.Read{Offset: part.Offset, Length: part.Length, FirstLine: part.FirstLine, Lines: part.Lines, Limit: cmp.Or(part.MaxBytes, math.MaxInt64)}
	_, err := f.read(ctx, name, call, func(entry wire.Entry) io.Writer {
		return begin(runner.Part{File: fileInfo(name, entry), Offset: entry.Offset, Length: entry.Length})
	})
	return err
}

// ReadFile implements runner.Files.
func (f Files) ReadFile(ctx context.Context, name string, limit int64, w io.Writer) (uint32, error) {
	entry, err := f.read(ctx, name, &wire.Read{Limit: limit}, func(wire.Entry) io.Writer { return w })
	return entry.Mode & 0o777, err
}

func (f Files) read(ctx context.Context, name string, read *wire.Read, begin func(wire.Entry) io.Writer) (wire.Entry, error) {
	entry, err := f.callForEntry(ctx, &wire.FileCall{Timeout: searchTimeout, Read: read}, name, nil, func(entry wire.Entry, content io.Reader) error {
		if entry.Length > read.Limit {
			return errTooMuch
		}
		_, err := io.Copy(begin(entry), content)
		return err
	})
	return entry, withLimit(err, read.Limit)
}

func withLimit(err error, limit int64) error {
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeFileTooLarge {
		refusal.Details.Limit = float64(limit)
	}
	return err
}

// Write implements runner.Files.
func (f Files) Write(ctx context.Context, name string, mode *uint32, content io.Reader) (api.FileInfo, error) {
	return f.describe(ctx, &wire.FileCall{Write: &wire.Write{Mode: mode}}, name, copyFrom(content))
}

// Append implements runner.Files.
func (f Files) Append(ctx context.Context, name string, content io.Reader) (api.FileInfo, error) {
	return f.describe(ctx, &wire.FileCall{Write: &wire.Write{Append: true}}, name, copyFrom(content))
}

// Stat implements runner.Files.
func (f Files) Stat(ctx context.Context, name string, follow bool) (api.FileInfo, error) {
	return f.describe(ctx, &wire.FileCall{Stat: &wire.Stat{Follow: follow}}, name, nil)
}

// Mkdir implements runner.Files.
func (f Files) Mkdir(ctx context.Context, name string, mode *uint32) (api.FileInfo, error) {
	return f.describe(ctx, &wire.FileCall{Mkdir: &wire.Mkdir{Mode: mode}}, name, nil)
}

// Move implements runner.Files.
func (f Files) Move(ctx context.Context, name, to string, overwrite bool) (api.FileInfo, error) {
	if f.cell.BeforeMove != nil {
		done, err := f.cell.BeforeMove(ctx)
		if err != nil {
			return api.FileInfo{}, err
		}
		defer done()
	}
	info, err := f.describe(ctx, &wire.FileCall{Move: &wire.Move{To: jobspec.Resolve(f.cell.Workdir, to), Overwrite: overwrite}}, name, nil)
	info.FilePath = api.NewFilePath(to)
	return info, err
}

// Remove implements runner.Files.
func (f Files) Remove(ctx context.Context, name string, recursive bool) (api.FileInfo, error) {
	return f.describe(ctx, &wire.FileCall{Remove: &wire.Remove{Recursive: recursive}}, name, nil)
}

func (f Files) describe(ctx context.Context, call *wire.FileCall, name string, send func(io.Writer) error) (api.FileInfo, error) {
	entry, err := f.callForEntry(ctx, call, name, send, func(entry wire.Entry, _ io.Reader) error {
		if entry.Length > 0 {
			return errTooMuch
		}
		return nil
	})
	return fileInfo(name, entry), err
}

// callForEntry makes a call whose answer is one entry.
func (f Files) callForEntry(ctx context.Context, call *wire.FileCall, name string, send func(io.Writer) error, use func(wire.Entry, io.Reader) error) (wire.Entry, error) {
	var only *wire.Entry
	err := f.callForEntries(ctx, call, name, send, func(entry wire.Entry, content io.Reader) error {
		if only != nil {
			return errTooMuch
		}
		only = &entry
		return use(entry, content)
	})
	if err != nil || only == nil {
		return wire.Entry{}, cmp.Or(err, errNoAnswer)
	}
	return *only, nil
}

// callForEntries makes a call whose answer is entries. use must bound them and their content.
func (f Files) callForEntries(ctx context.Context, call *wire.FileCall, name string, send func(io.Writer) error, use func(wire.Entry, io.Reader) error) error {
	cut := false
	_, err := f.call(ctx, call, name, send, func(body io.Reader) error {
		for entries := wire.ReadEntries(body); ; {
			entry, err := entries.Next()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err == nil {
				err = use(entry, entries)
			}
			// If content ends early and the body is whole, the reply says why.
			cut = errors.Is(err, io.ErrUnexpectedEOF)
			if cut {
				return copyAtMost(io.Discard, 0)(body)
			}
			if err != nil {
				return err
			}
		}
	})
	if err == nil && cut {
		return errNoAnswer
	}
	return err
}

var fileTypes = map[wire.Kind]api.FileType{wire.KindFile: api.TypeFile, wire.KindDir: api.TypeDirectory, wire.KindSymlink: api.TypeSymlink}

func fileInfo(name string, entry wire.Entry) api.FileInfo {
	info := api.FileInfo{
		FilePath: api.NewFilePath(name), Type: cmp.Or(fileTypes[entry.Kind], api.TypeOther), Size: entry.Size,
		Mode: fmt.Sprintf("%04o", entry.Mode&0o7777), UID: entry.UID, GID: entry.GID, Modified: modified(entry),
	}
	info.Target, info.TargetBase64 = api.TextAndBytes(entry.Target)
	return info
}

// modified stays within the years that JSON and tar can hold.
func modified(entry wire.Entry) time.Time {
	return time.Unix(min(max(entry.Seconds, -1<<35), 1<<37), min(max(entry.Nanos, 0), 1e9-1)).UTC()
}
