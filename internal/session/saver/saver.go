// Package saver copies the files of a session into the fleet's store. It remembers what it has read, so
// that a later save reads and stores only what has changed.
package saver

import (
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/internal/blobs/chunked"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/share"
)

const (
	// maxChunksInMemory bounds the chunks that all of a worker's sessions are storing together.
	maxChunksInMemory = 16
	// maxTries bounds the tries of a save that meets changing files, or chunks that have just gone.
	maxTries = 3
	// minFreeze is how long a checkpoint may always keep a session frozen.
	minFreeze      = 5 * time.Second
	abandonTimeout = 10 * time.Second
)

// Store is that of package chunked, with [blobs.Parts.Abandon].
type Store interface {
	chunked.Store
	Abandon(ctx context.Context, digests []string) error
}

// Cell has a session's files.
type Cell interface {
	// HoldJobs waits a while for running foreground jobs to end. No new one starts until release is called.
	HoldJobs(ctx context.Context) (release func())
	// Snapshot is [runner.Session.Snapshot].
	Snapshot(ctx context.Context, w runner.SnapshotWriter, mode runner.SnapshotMode) error
}

// NewMemory returns what bounds the memory of all a worker's savers.
func NewMemory() *share.Limiter { return share.NewLimiter(maxChunksInMemory, 1) }

// Method is how a save gets files that all belong to one moment.
type Method int

// The methods.
const (
	// Checkpoint reads the files twice while the session runs. Only if they differ does it freeze the
	// session, between jobs if it can, to read what has changed.
	Checkpoint Method = iota
	// Snapshot reads the files while the session runs. It then waits for the job that has the session's
	// turn, and freezes the session to read what has changed.
	Snapshot
	// Final freezes the session for the whole save.
	Final
)

// Result is a stored copy of the files.
type Result struct {
	Files queue.SavedFiles
	// At is when the session had them.
	At time.Time
}

// Saver saves one session. It is safe for concurrent use, and saves take turns.
type Saver struct {
	store  Store
	tenant string
	memory *share.Limiter

	// lock has one slot. Its holder may use last, which is what the last save has read.
	lock chan struct{}
	last contents
}

// New returns a saver that knows nothing yet.
func New(store Store, tenant string, memory *share.Limiter) *Saver {
	return &Saver{store: store, tenant: tenant, memory: memory, lock: make(chan struct{}, 1)}
}

// Save stores a cell's files, and calls record, which must pin them. It then frees all else that it has stored.
func (s *Saver) Save(ctx context.Context, cell Cell, method Method, urgency queue.Urgency, record func(Result) error) error {
	select {
	case s.lock <- struct{}{}:
		defer func() { <-s.lock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for try := 1; ; try++ {
		a := &attempt{cell: cell, last: s.last, options: chunked.Options{Store: s.store, Urgency: urgency, Reserve: s.reserve}}
		if method != Checkpoint { // this may be the only copy, so each chunk is looked for
			a.last.digests = nil
		}
		result, err := a.take(ctx, method)
		if err == nil {
			err = record(result)
		}
		s.abandon(ctx, a.stored)
		if err == nil {
			s.last = a.last
			return nil
		}
		_, unrecorded := errors.AsType[*queue.MissingBlobError](err)
		missing := unrecorded || errors.Is(err, chunked.ErrMissing)
		if missing {
			s.last = contents{}
		}
		if !missing || try == maxTries {
			return err
		}
	}
}

func (s *Saver) reserve(ctx context.Context) (release func(), err error) {
	return s.memory.Acquire(ctx, s.tenant, 1)
}

// abandon only frees room sooner, so it may fail.
func (s *Saver) abandon(ctx context.Context, digests []string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
	defer cancel()
	_ = s.store.Abandon(ctx, digests)
}
