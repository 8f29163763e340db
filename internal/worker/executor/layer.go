//go:build linux

package executor

import (
	"context"
	"crypto/sha256"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
)

// collectLayer is collect for the job of a setup, whose one output is all that it changed.
func collectLayer(ctx context.Context, files runner.Files, dir string) (a *artifacts, err error) {
	ctx, cancel := context.WithTimeout(ctx, collectTimeout)
	defer cancel()
	a = &artifacts{byPath: map[string]api.Artifact{}, offsets: map[string]int64{}}
	sum := sha256.New()
	if a.spool, err = os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600); err == nil {
		err = files.Layer(ctx, io.MultiWriter(a.spool, sum))
	}
	if err == nil {
		a.size, err = a.spool.Seek(0, io.SeekCurrent)
	}
	if err != nil {
		a.fail(queue.LayerOutput, api.NewError(api.CodeFileUnreadable, "its files could not be saved: %v", err))
		return a, err
	}
	a.byPath[queue.LayerOutput] = api.Artifact{Blob: api.FormatDigest(sum.Sum(nil)), Size: &a.size}
	return a, nil
}
