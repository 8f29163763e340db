package saver

import (
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/internal/blobs/chunked"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
)

// attempt is one try at a save. It reads the files one or more times, and each reading skips what the last has read.
type attempt struct {
	cell    Cell
	options chunked.Options
	last    contents
	// stored has all the blobs that its readings have added.
	stored []string
}

// storeError marks a failure that another reading would meet too.
type storeError struct{ error }

func (e storeError) Unwrap() error { return e.error }

func isStoreError(err error) bool {
	_, is := errors.AsType[storeError](err)
	return is
}

func (a *attempt) take(ctx context.Context, method Method) (Result, error) {
	if method == Final {
		return a.readFrozen(ctx, runner.WhileFrozen)
	}
	first, err := a.read(ctx, runner.WhileRunning)
	if isStoreError(err) {
		return Result{}, err
	}
	if method == Snapshot {
		return a.readFrozen(ctx, runner.BetweenJobs)
	}

	began := time.Now()
	second, err := a.read(ctx, runner.WhileRunning)
	if isStoreError(err) || err == nil && second.Files == first.Files {
		return second, err
	}
	longestFreeze := max(minFreeze, 3*time.Since(began))
	defer a.cell.HoldJobs(ctx)()
	ctx, cancel := context.WithTimeout(ctx, longestFreeze)
	defer cancel()
	return a.readFrozen(ctx, runner.WhileFrozen)
}

// readFrozen tries again if a file call has changed the files, since no freeze stops those.
func (a *attempt) readFrozen(ctx context.Context, mode runner.SnapshotMode) (Result, error) {
	for try := 1; ; try++ {
		result, err := a.read(ctx, mode)
		if !errors.Is(err, runner.ErrFilesChanged) || try == maxTries {
			return result, err
		}
	}
}

func (a *attempt) read(ctx context.Context, mode runner.SnapshotMode) (Result, error) {
	a.options.Trusted = a.last.digests
	r := &reading{out: chunked.NewWriter(ctx, a.options), earlier: a.last.segments, segments: map[string]segment{}}
	defer func() { a.stored = append(a.stored, r.out.Stored()...) }()

	readErr := a.cell.Snapshot(ctx, r, mode)
	if readErr != nil && !errors.Is(readErr, runner.ErrFilesChanged) {
		if err := r.out.Wait(); err != nil {
			return Result{}, storeError{err}
		}
		return Result{}, readErr
	}
	top, read, err := r.finish()
	if err != nil {
		return Result{}, storeError{err}
	}
	a.last = read
	if readErr != nil {
		return Result{}, readErr
	}
	return Result{Files: queue.SavedFiles{Digest: top.Digest, Size: top.Size}, At: r.began}, nil
}
