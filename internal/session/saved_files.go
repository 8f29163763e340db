//go:build linux

package session

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/session/saver"
	"github.com/sandq/sandq/internal/storageerr"
)

const (
	// After a checkpoint, a session's next one waits for checkpointRest times as long as that took.
	checkpointRest = 20
	// maxCheckpointRest bounds that wait, and the one after failures, which doubles with each.
	maxCheckpointRest = 10 * time.Minute
	// longJob is how long a checkpoint waits for foreground jobs before it freezes them. Their timeouts run on
	// during a freeze, which could cost a brief job its verdict.
	longJob = 20 * time.Second
)

// savedFiles keeps a copy of one session's files in the fleet's store.
type savedFiles struct {
	session *Kept
	saver   *saver.Saver
	// checkpointing says that a checkpoint is under way, or waits for its turn.
	checkpointing atomic.Bool

	mu sync.Mutex
	// number is that of the last save that the ledger may have heard of.
	number int64
	// saved is the session's activity before its last save. It is nil if there may be changes that no save has.
	saved *activity
	// madeBlank says that this process has made the cell, from its image alone.
	madeBlank bool
	// changedAt is when unsaved changes were first noticed, and no checkpoint starts before restUntil.
	changedAt, restUntil time.Time
	failures             int
}

// cellToSave implements saver.Cell.
type cellToSave struct {
	runner.Session
	users *users
}

func (c cellToSave) HoldJobs(ctx context.Context) (release func()) {
	ctx, cancel := context.WithTimeout(ctx, longJob)
	defer cancel()
	return c.users.holdJobs(ctx)
}

// activity changes whenever a session's files may have.
type activity struct {
	users int64
	cpu   time.Duration
}

func (f *savedFiles) activity() activity {
	users, _ := f.session.users.activity()
	return activity{users: users, cpu: f.session.Cell().CPUTime()}
}

// markMade is for a new cell. If it is restored, it has just been given the session's saved files.
func (f *savedFiles) markMade(restored bool) {
	now := f.activity()
	f.mu.Lock()
	defer f.mu.Unlock()
	if restored {
		f.saved = &now
	}
	f.madeBlank = !restored
}

// isUntouched reports whether nobody has been in the session since it was made from its saved files.
func (f *savedFiles) isUntouched() bool {
	users, _ := f.session.users.activity()
	f.mu.Lock()
	defer f.mu.Unlock()
	return users == 0 && f.saved != nil && f.number == 0
}

// save stores the files and records them in the ledger. It returns the session as it then stands.
func (f *savedFiles) save(ctx context.Context, method saver.Method, kind queue.SaveKind, urgency queue.Urgency) (record *queue.SessionRecord, err error) {
	s, before := f.session, f.activity()
	if method == saver.Final && f.isUntouched() {
		return f.record(kind, saver.Result{Files: s.record.Load().Files, At: time.Now()})
	}
	err = f.saver.Save(ctx, cellToSave{Session: s.Cell(), users: s.users}, method, urgency, func(result saver.Result) (err error) {
		record, err = f.record(kind, result)
		return err
	})
	if refusal, known := errors.AsType[*api.Error](err); known && refusal.Code == api.CodeFileUnreadable {
		return record, refusal.Suggest("The session's files cannot be saved until you remove that path, or make it shorter than 4,096 bytes.")
	}
	if err == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.saved, f.changedAt, f.failures = &before, time.Time{}, 0
	}
	return record, err
}

// record goes on until the ledger's reply is clear, because the session may have hibernated by then.
func (f *savedFiles) record(kind queue.SaveKind, result saver.Result) (*queue.SessionRecord, error) {
	s := f.session
	f.mu.Lock()
	f.number = max(f.number, s.record.Load().Saves) + 1
	save := queue.Save{Kind: kind, Number: f.number, Files: result.Files}
	f.mu.Unlock()
	save.HasPython = s.Cell().HasPython()
	return s.askLedger(func(ctx context.Context) (_ *queue.SessionRecord, err error) {
		if save.AsOf, err = s.keeper.Ledger.Hosting.Clock(ctx); err != nil {
			return nil, err
		}
		save.Age = time.Since(result.At)
		return s.keeper.Ledger.Hosting.RecordSave(ctx, s.placement(), save)
	})
}

// checkpointIsDue reports whether the session has had unsaved changes for the interval.
func (f *savedFiles) checkpointIsDue(interval time.Duration) bool {
	now := f.activity()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.saved != nil && *f.saved == now || f.madeBlank && now.users == 0 {
		return false
	}
	if f.changedAt.IsZero() {
		f.changedAt = time.Now()
	}
	return time.Since(f.changedAt) >= interval && time.Now().After(f.restUntil)
}

func (f *savedFiles) checkpoint(ctx context.Context, interval time.Duration) {
	s, began := f.session, time.Now()
	ctx, cancel := s.whileHere(ctx)
	defer cancel()
	_, err := f.save(ctx, saver.Checkpoint, queue.SaveCheckpoint, queue.Checkpoint)
	if ctx.Err() != nil {
		return
	}

	f.mu.Lock()
	rest := checkpointRest * time.Since(began)
	if backend.Temporary(err) { // the time went into waiting, and the outage may end at any moment
		rest = interval
	} else if err != nil {
		f.failures++
		rest = max(rest, interval<<min(f.failures, 10))
	}
	f.restUntil = time.Now().Add(min(rest, maxCheckpointRest))
	f.mu.Unlock()

	if err != nil {
		s.warn("cannot checkpoint a session's files", err)
		_, _ = s.keeper.Ledger.Hosting.RecordFailure(ctx, s.placement(), queue.CheckpointFailed, ExplainFailure(err)) // it only informs
	}
}

// ExplainFailure words the failure of a save, or of any other call that is safe to make again.
func ExplainFailure(err error) *api.Error {
	if over, ok := errors.AsType[*queue.NoRoomError](err); ok {
		return storageerr.OverShare(over)
	}
	if over, ok := errors.AsType[*queue.QuotaError](err); ok {
		return storageerr.OverQuota(over)
	}
	if refusal, known := errors.AsType[*api.Error](err); known {
		return refusal
	}
	switch {
	case errors.Is(err, bus.ErrFull) || errors.Is(err, queue.ErrFull):
		return api.NewError(api.CodeStorageFull, "there is no room for the data").RetryAfter(storageerr.RetryWhenFull)
	case backend.Temporary(err):
		return api.NewError(api.CodeUnavailable, "the session's worker cannot reach Redis, NATS or the S3 store").RetryAfter(time.Second)
	case errors.Is(err, runner.ErrFilesChanged) || errors.Is(err, context.DeadlineExceeded):
		return api.NewError(api.CodeUnavailable, "the session's files change faster than they can be saved").RetryAfter(time.Second)
	}
	return api.NewError(api.CodeUnavailable, "the session's sandbox did not answer").RetryAfter(time.Second)
}
