package queue

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// The methods of this file are single passes of upkeep. Any number of
// dispatchers may run them at once.

// ReapWorkers declares dead the workers that have been silent for expiry, deals
// with their jobs, and returns their ids. It must be called several times per
// expiry: a longer gap looks like an outage, and earns all workers more time.
func (l *Ledger) ReapWorkers(ctx context.Context, expiry time.Duration) (ids []string, err error) {
	for {
		reply, err := l.run(ctx, reapWorkersScript, expiry.Microseconds()).Slice()
		if err != nil {
			return ids, err
		}
		ids = append(ids, texts(reply[1])...)
		if reply[0] == int64(0) {
			return ids, nil
		}
	}
}

// ReapTimers expires the jobs that are late, and requeues those whose back-off is over.
func (l *Ledger) ReapTimers(ctx context.Context) error { return l.exhaust(ctx, reapTimersScript) }

// ReapTickets replaces tickets and wake-ups that never reached a worker.
func (l *Ledger) ReapTickets(ctx context.Context) error {
	lanes, err := l.client.SMembers(ctx, "sandq:lanes").Result()
	for _, lane := range lanes {
		if err := l.exhaust(ctx, reapTicketsScript, lane); err != nil {
			return err
		}
	}
	return classify(err)
}

// ReapOld forgets jobs that ended, and blobs that were last used, more than retention ago.
func (l *Ledger) ReapOld(ctx context.Context, retention time.Duration) error {
	return l.exhaust(ctx, reapOldScript, retention.Microseconds())
}

// exhaust repeats a script for as long as it says that there is more to do.
func (l *Ledger) exhaust(ctx context.Context, s *redis.Script, args ...any) error {
	for {
		if more, err := l.run(ctx, s, args...).Bool(); err != nil || !more {
			return err
		}
	}
}

// Unpublished returns some final jobs whose results may not have reached NATS.
// They come again after a few seconds unless Published is told of them.
func (l *Ledger) Unpublished(ctx context.Context) ([]*Record, error) {
	names, err := l.run(ctx, borrowScript, "sandq:outbox", (5 * time.Second).Microseconds()).StringSlice()
	if err != nil || len(names) == 0 {
		return nil, err
	}
	refs := make([]Ref, len(names))
	for i, name := range names {
		refs[i] = ParseRef(name)
	}
	return l.GetAll(ctx, refs)
}

// Published takes results out of the outbox.
func (l *Ledger) Published(ctx context.Context, refs []Ref) error {
	if len(refs) == 0 {
		return nil
	}
	members := make([]any, len(refs))
	for i, ref := range refs {
		members[i] = ref.String()
	}
	return classify(l.client.ZRem(ctx, "sandq:outbox", members...).Err())
}
