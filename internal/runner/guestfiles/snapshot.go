//go:build linux

package guestfiles

import (
	"context"
	"errors"
	"io"
	"math"

	"github.com/klauspost/compress/zstd"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// These are what a segment, and the loss of its stamp, count against the bound of a snapshot, which so
// bounds their number too.
const (
	segmentCost = 8 << 10
	spoilCost   = 64
)

// Snapshot implements runner.Files.
func (f Files) Snapshot(ctx context.Context, w runner.SnapshotWriter) error {
	segments, storage := &wire.Segments{Known: w.Known()}, f.cell.Storage
	// A disk's bytes, and as much again for the paths and attributes of its files.
	out := &boundedWriter{to: w, left: 2*f.cell.DiskMB<<20 + maxListBytes}
	if storage.Folder != "" { // no disk bounds it
		out.left = math.MaxInt64
	}
	buffer := make([]byte, 128<<10)
	use := func(entry wire.Entry, content io.Reader) error {
		switch entry.Kind {
		case wire.KindSegment:
			return errors.Join(out.spend(segmentCost+int64(len(entry.Text))), w.Begin(entry.Text))
		case wire.KindSpoiled:
			w.Spoil()
			return out.spend(spoilCost)
		case wire.KindKnownSegment:
			length, err := w.Reuse(entry.Text)
			return errors.Join(err, out.spend(segmentCost+length))
		}
		if err := wire.WriteEntry(out, entry); err != nil {
			return err
		}
		_, err := io.CopyBuffer(out, content, buffer)
		return err
	}
	if storage.Upper != "" {
		return readUpper(ctx, storage.Upper, segments, use)
	}
	return f.callForEntries(ctx, &wire.FileCall{Snapshot: true, Folder: storage.Folder, Segments: segments}, "the snapshot", nil, use)
}

type boundedWriter struct {
	to   io.Writer
	left int64
}

func (w *boundedWriter) spend(bytes int64) error {
	w.left -= bytes
	if w.left < 0 {
		return errTooMuch
	}
	return nil
}

func (w *boundedWriter) Write(p []byte) (int, error) {
	if err := w.spend(int64(len(p))); err != nil {
		return 0, err
	}
	return w.to.Write(p)
}

// Restore implements runner.Files.
func (f Files) Restore(ctx context.Context, r io.Reader) error {
	unpacker, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(runner.ZstdWindow))
	if err != nil {
		return err
	}
	defer unpacker.Close()
	reply, err := f.call(ctx, &wire.FileCall{Restore: true, Folder: f.cell.Storage.Folder}, "the snapshot", copyFrom(unpacker), nil)
	if reply.FileFault != nil && reply.FileFault.Problem == wire.DiskFull {
		return api.NewError(api.CodeDiskFull, "the snapshot's files do not fit on a disk of %d MiB", f.cell.DiskMB).
			At("limits.disk_mb").Suggest("Give a greater limits.disk_mb.")
	}
	return err
}

func copyFrom(r io.Reader) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	}
}
