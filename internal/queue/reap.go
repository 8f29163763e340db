package queue

import (
	"context"
	"time"

	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	reapWorkersScript    = loadScript("worker_reap")
	jobTimersScript      = loadScript("job_timers")
	sessionTimersScript  = loadScript("session_timers")
	ticketRepairScript   = loadScript("ticket_repair")
	retentionSweepScript = loadScript("retention_sweep")
	leaseDueScript       = loadScript("lease_due")
)

// The methods of this file are single passes of upkeep. Any number of
// dispatchers may run them at once.

// ReapWorkers declares dead the workers that have been silent for expiry, deals
// with their jobs, and returns their ids. It must be called several times per
// expiry: a longer gap looks like an outage, and earns all workers more time.
// It also loses the sessions of a worker that has been dead for grace.
func (l *Ledger) ReapWorkers(ctx context.Context, expiry, grace time.Duration) (ids []string, err error) {
	for {
		reply, err := l.run(ctx, reapWorkersScript, script.Args{
			"expiry_us":        expiry.Microseconds(),
			"session_grace_us": grace.Microseconds(),
		}).Slice()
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
func (l *Ledger) ReapTimers(ctx context.Context) error { return l.exhaust(ctx, jobTimersScript, nil) }

// ReapSessions ends or pauses the sessions whose time has come.
func (l *Ledger) ReapSessions(ctx context.Context) error {
	return l.exhaust(ctx, sessionTimersScript, nil)
}

// ReapTickets replaces tickets and wake-ups that never reached a worker.
func (l *Ledger) ReapTickets(ctx context.Context) error {
	lanes, err := l.client.SMembers(ctx, keys.Lanes).Result()
	for _, lane := range lanes {
		if err := l.exhaust(ctx, ticketRepairScript, script.Args{"lane": lane}); err != nil {
			return err
		}
	}
	return classify(err)
}

// ReapOld forgets what ended, and the blobs and snapshots that were last used,
// more than retention ago. It leaves the jobs of batches to ReapBatches.
func (l *Ledger) ReapOld(ctx context.Context, retention time.Duration) error {
	return l.exhaust(ctx, retentionSweepScript, script.Args{"retention_us": retention.Microseconds()})
}

// ReapBatches is WorkOnBatch for some of the batches that need it.
func (l *Ledger) ReapBatches(ctx context.Context, nudge func(incarnation string)) error {
	batches, err := l.client.SRandMemberN(ctx, keys.BatchWork, 1000).Result()
	for _, batch := range batches {
		if err := l.WorkOnBatch(ctx, BatchRef(ParseRef(batch)), nudge); err != nil {
			return err
		}
	}
	return classify(err)
}

// OldestBatch returns the oldest batch that has not expired and its age, which is 0 if there is none.
func (l *Ledger) OldestBatch(ctx context.Context) (BatchRef, time.Duration, error) {
	p := l.client.Pipeline()
	oldest, now := p.ZRangeWithScores(ctx, keys.BatchStarts, 0, 0), p.Time(ctx)
	if _, err := p.Exec(ctx); err != nil || len(oldest.Val()) == 0 {
		return BatchRef{}, 0, classify(err)
	}
	first := oldest.Val()[0]
	return BatchRef(ParseRef(first.Member.(string))), now.Val().Sub(time.UnixMicro(int64(first.Score))), nil
}

// exhaust repeats a script for as long as it says that there is more to do.
func (l *Ledger) exhaust(ctx context.Context, s *script.Script, args script.Args) error {
	for {
		if more, err := l.run(ctx, s, args).Bool(); err != nil || !more {
			return err
		}
	}
}

// Unpublished returns some final jobs whose results may not have reached NATS.
// They come again after a few seconds unless Published is told of them.
func (l *Ledger) Unpublished(ctx context.Context) ([]*Record, error) {
	names, err := l.run(ctx, leaseDueScript, script.Args{"key": keys.Outbox, "lease_us": (5 * time.Second).Microseconds()}).StringSlice()
	if err != nil || len(names) == 0 {
		return nil, err
	}
	return l.GetAll(ctx, parseRefs(names))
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
	return classify(l.client.ZRem(ctx, keys.Outbox, members...).Err())
}
