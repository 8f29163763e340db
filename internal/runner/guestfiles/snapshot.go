//go:build linux

package guestfiles

import (
	"context"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// Snapshot implements runner.Files.
func (f Files) Snapshot(ctx context.Context, w io.Writer) error {
	packer, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(runner.ZstdWindow))
	if err != nil {
		return err
	}
	// A disk's bytes, and as much again for the paths and attributes of its files.
	limit := 2*f.cell.DiskMB<<20 + maxListBytes
	if _, err := f.call(ctx, &wire.FileCall{Snapshot: true}, "the snapshot", nil, copyAtMost(packer, limit)); err != nil {
		return err
	}
	return packer.Close()
}

// Restore implements runner.Files.
func (f Files) Restore(ctx context.Context, r io.Reader) error {
	unpacker, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(runner.ZstdWindow))
	if err != nil {
		return err
	}
	defer unpacker.Close()
	reply, err := f.call(ctx, &wire.FileCall{Restore: true}, "the snapshot", copyFrom(unpacker), nil)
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
