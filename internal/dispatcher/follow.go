package dispatcher

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
)

// Position is a place in a job's output.
type Position struct {
	Attempt int
	results.Offsets
}

// Follower gets a job's output.
type Follower interface {
	// Output gets each chunk, and the position after it.
	Output(*results.Chunk, Position) error
	// CaughtUp is called when the job is known to exist and nothing more is stored yet.
	CaughtUp() error
}

// Follow gives a follower all output after a position, and returns the final job.
//
// Live messages only wake it. What it passes on is read from storage, so a slow
// or late follower misses nothing, and has one chunk in memory at most.
func (s *Service) Follow(ctx context.Context, ref queue.Ref, from Position, follower Follower) (*api.JobInfo, error) {
	watch := s.store.Watch(ref.Tenant, ref.ID, true)
	defer watch.Close()
	watch.Confirm(ctx)
	f := &following{store: s.store, out: callOf(ctx).out, follower: follower, at: from}
	for {
		record, err := s.ledger.Get(ctx, ref)
		switch {
		case errors.Is(err, queue.ErrNotFound):
			return nil, jobNotFound(ref.ID)
		case err != nil:
			return nil, err
		case record.Status().Final():
			info, err := f.finish(ctx, record)
			if err == nil {
				err = f.out.reserve(ctx, record.Result.ReportBytes)
			}
			if err == nil {
				_, err = s.attachReport(ctx, record, info, math.MaxInt64)
			}
			return info, err
		case record.Status() == api.StatusRunning:
			// During an outage of NATS the result may still come, by the ledger.
			if err := f.catchUp(ctx, record); err != nil && !errors.Is(err, results.ErrUnavailable) {
				return nil, err
			}
		}
		if err := follower.CaughtUp(); err != nil {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-s.stopping:
			return nil, api.NewError(api.CodeUnavailable, "this dispatcher is stopping").RetryAfter(time.Second)
		case <-watch.News:
		case <-time.After(ledgerPoll):
		}
	}
}

type following struct {
	store    *results.Store
	out      *meteredReply
	follower Follower
	at       Position
	token    string
	replay   *results.Replay
}

// turnTo makes the record's attempt the one that is read.
func (f *following) turnTo(record *queue.Record) {
	if f.at.Attempt != record.Attempts() {
		f.at, f.replay = Position{Attempt: record.Attempts()}, nil
	}
	if f.replay == nil || f.token != record.Token() {
		f.token, f.replay = record.Token(), f.store.Replay(record.Token(), f.at.Offsets)
	}
}

func (f *following) pass(chunk *results.Chunk) error {
	*f.at.Of(chunk.Stream) = chunk.Offset + int64(len(chunk.Data))
	return f.follower.Output(chunk, f.at)
}

func (f *following) passAll(ctx context.Context, next func(context.Context, results.Offsets) (*results.Chunk, error), end results.Offsets) error {
	defer f.out.release()
	for {
		left := func(at, end int64) int64 { return min(max(end-at, 0), results.MaxChunkBytes) }
		if err := f.out.reserve(ctx, max(left(f.at.Stdout, end.Stdout), left(f.at.Stderr, end.Stderr))); err != nil {
			return err
		}
		chunk, err := next(ctx, end)
		if chunk == nil {
			return err
		}
		if err := f.pass(chunk); err != nil {
			return err
		}
		f.out.release()
	}
}

func (f *following) catchUp(ctx context.Context, record *queue.Record) error {
	f.turnTo(record)
	return f.passAll(ctx, f.replay.Next, results.Offsets{Stdout: math.MaxInt64, Stderr: math.MaxInt64})
}

func (f *following) finish(ctx context.Context, record *queue.Record) (*api.JobInfo, error) {
	f.turnTo(record)
	info, sealed := record.Info(), record.Output()
	if !sealed.IsInline() {
		err := f.passAll(ctx, f.replay.NextSealed, results.Offsets{Stdout: sealed.Stdout.Bytes, Stderr: sealed.Stderr.Bytes})
		if errors.Is(err, results.ErrMissing) {
			info.OutputLost, err = true, nil
		}
		return &info, err
	}
	for _, whole := range []results.Chunk{{Stream: api.Stdout, Data: sealed.Stdout.Inline}, {Stream: api.Stderr, Data: sealed.Stderr.Inline}} {
		if at := *f.at.Of(whole.Stream); at < int64(len(whole.Data)) {
			if err := f.pass(&results.Chunk{Stream: whole.Stream, Offset: at, Data: whole.Data[at:]}); err != nil {
				return nil, err
			}
		}
	}
	return &info, nil
}
