//go:build linux

package machine

import (
	"context"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
)

// snapshotWindow bounds the memory that packing or unpacking a snapshot takes.
const snapshotWindow = 2 << 20

// Snapshot writes, compressed, all that the cell's files differ by from its
// image's. No process of the cell should run meanwhile. What was written before
// an error is of no use.
func (f Files) Snapshot(ctx context.Context, w io.Writer) error {
	packer, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(snapshotWindow))
	if err != nil {
		return err
	}
	// A disk's bytes, and as much again for the paths and attributes of its files.
	most := 2*f.diskMB<<20 + maxListBytes
	if _, err := f.call(ctx, &wire.FileCall{Snapshot: true}, "the snapshot", nil, copyAtMost(packer, most)); err != nil {
		return err
	}
	return packer.Close()
}

// Restore gives a fresh cell of the same image the files of a snapshot. A job
// can then be staged there. After an error the cell needs a Reset.
func (f Files) Restore(ctx context.Context, r io.Reader) error {
	unpacker, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(snapshotWindow))
	if err != nil {
		return err
	}
	defer unpacker.Close()
	reply, err := f.call(ctx, &wire.FileCall{Restore: true}, "the snapshot", copyFrom(unpacker), nil)
	if reply.FileFault != nil && reply.FileFault.Problem == wire.DiskFull {
		return api.NewError(api.CodeDiskFull, "the snapshot's files do not fit on a disk of %d MiB", f.diskMB).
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
