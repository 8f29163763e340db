package bus

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
)

// JetStream sets up the streams, and writes and reads their messages.
//
// It holds bytes and never the truth about a job. The ledger says how many bytes there
// should be, so any loss here is noticed.
type JetStream struct {
	conn    *nats.Conn
	api     jetstream.JetStream
	fetches *fetches
	log     *slog.Logger

	mu sync.Mutex
	// handles saves a call for each Purge. Info writes to a handle, so its callers get their own.
	handles map[string]jetstream.Stream
}

func newJetStream(conn *nats.Conn, log *slog.Logger) (*JetStream, error) {
	api, err := jetstream.New(conn, jetstream.WithDefaultTimeout(callTimeout))
	if err != nil {
		return nil, err
	}
	return &JetStream{
		conn:    conn,
		api:     api,
		fetches: &fetches{conn: conn, budget: semaphore.NewWeighted(maxFetchBytes)},
		log:     log,
		handles: map[string]jetstream.Stream{},
	}, nil
}

// Append adds a message to the stream that takes its subject, and waits until that has it.
func (j *JetStream) Append(ctx context.Context, msg *Message) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := j.api.PublishMsg(ctx, msg)
	return classify(err)
}

// Count returns how many messages a stream has under one subject.
func (j *JetStream) Count(ctx context.Context, stream, subject string) (int64, error) {
	// Its replies are small, but the server drops calls of all clients once too many are waiting.
	if err := j.fetches.acquire(ctx, minFetchBytes); err != nil {
		return 0, err
	}
	defer j.fetches.budget.Release(minFetchBytes)
	counts, err := j.countBySubject(ctx, stream, subject)
	return int64(counts[subject]), err
}

// Subjects lists those of a stream's subjects that match a filter.
func (j *JetStream) Subjects(ctx context.Context, stream, filter string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	counts, err := j.countBySubject(ctx, stream, filter)
	return slices.Collect(maps.Keys(counts)), err
}

func (j *JetStream) countBySubject(ctx context.Context, stream, filter string) (map[string]uint64, error) {
	handle, err := j.api.Stream(ctx, stream)
	if err != nil {
		return nil, classify(err)
	}
	info, err := handle.Info(ctx, jetstream.WithSubjectFilter(filter))
	if err != nil {
		return nil, classify(err)
	}
	return info.State.Subjects, nil
}

// Purge deletes the messages that a stream has under one subject.
func (j *JetStream) Purge(ctx context.Context, stream, subject string) error {
	handle, err := j.sharedHandle(ctx, stream)
	if err != nil {
		return err
	}
	return classify(handle.Purge(ctx, jetstream.WithPurgeSubject(subject)))
}

func (j *JetStream) sharedHandle(ctx context.Context, stream string) (jetstream.Stream, error) {
	j.mu.Lock()
	handle := j.handles[stream]
	j.mu.Unlock()
	if handle != nil {
		return handle, nil
	}
	handle, err := j.api.Stream(ctx, stream)
	if err != nil {
		return nil, classify(err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.handles[stream] = handle
	return handle, nil
}
