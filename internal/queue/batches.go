package queue

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	batchCreateScript   = loadScript("batch_create")
	batchCloseScript    = loadScript("batch_close")
	batchRetryScript    = loadScript("batch_retry")
	batchWorkScript     = loadScript("batch_work")
	batchDeleteScript   = loadScript("batch_delete")
	batchAddTermsScript = loadScript("batch_add_terms")
)

// TombstoneTime is how long the id of an expired batch stays known.
const TombstoneTime = 30 * 24 * time.Hour

var (
	// ErrExpired means that a batch was forgotten, and that its id is not yet free.
	ErrExpired = errors.New("the batch has expired")
	// ErrClosed means that a batch takes no new rows, or no retry after a cancel.
	ErrClosed = errors.New("the batch is closed")
	// ErrRound means that a retry skips a round.
	ErrRound = errors.New("the round is not the batch's next")
)

// Batches creates, reads and changes batches. Their jobs are for Rows.
type Batches struct{ client connection }

func (b *Batches) change(ctx context.Context, lua *script.Script, args script.Args) error {
	reply, err := run(ctx, b.client, lua, args).Slice()
	if err != nil {
		return err
	}
	return refusal(reply)
}

// Create creates an open batch, unless the same one exists.
func (b *Batches) Create(ctx context.Context, ref BatchRef, fingerprint string, head BatchHead) error {
	return b.change(ctx, batchCreateScript, script.Args{
		"batch":       ref.String(),
		"fingerprint": fingerprint,
		"head":        codec.MustMarshal(head),
		"row_prefix":  ref.job("").String(),
	})
}

// Close ends the adding of rows.
func (b *Batches) Close(ctx context.Context, ref BatchRef) error {
	return b.change(ctx, batchCloseScript, script.Args{"batch": ref.String(), "cancel": false})
}

// Cancel closes a batch that is not finished, and lets none of its jobs
// start from now on. CompleteWork then cancels them.
func (b *Batches) Cancel(ctx context.Context, ref BatchRef) error {
	return b.change(ctx, batchCloseScript, script.Args{"batch": ref.String(), "cancel": true})
}

// Retry picks the rows that have ended lost, error or expired, or without their
// output, unless it has had this round. CompleteWork then gives them new jobs.
func (b *Batches) Retry(ctx context.Context, ref BatchRef, round int) error {
	return b.change(ctx, batchRetryScript, script.Args{"batch": ref.String(), "round": round})
}

// Delete forgets a batch as if it had expired, and discards its output files. CompleteWork then deletes
// its jobs. The error is ErrInUse if any of them is not final.
func (b *Batches) Delete(ctx context.Context, ref BatchRef) error {
	return b.deleteIfIdleBefore(ctx, ref, math.MaxInt64)
}

func (b *Batches) deleteIfIdleBefore(ctx context.Context, ref BatchRef, micros int64) error {
	return b.change(ctx, batchDeleteScript, script.Args{"batch": ref.String(), "idle_before": micros})
}

// CompleteWork completes a cancel, retry or deletion that has begun. It calls
// nudge with each incarnation that has a job to give up.
func (b *Batches) CompleteWork(ctx context.Context, ref BatchRef, nudge func(incarnation string)) error {
	for {
		reply, err := run(ctx, b.client, batchWorkScript, script.Args{"batch": ref.String(), "tombstone_ms": TombstoneTime.Milliseconds()}).Slice()
		if err != nil {
			return err
		}
		for _, holder := range texts(reply[1]) {
			nudge(holder)
		}
		if reply[0] == int64(0) {
			return nil
		}
	}
}

// Get returns a batch.
func (b *Batches) Get(ctx context.Context, ref BatchRef) (*Batch, error) {
	fields, err := redisOf(b.client).HGetAll(ctx, keys.Batch(ref.String())).Result()
	if err != nil {
		return nil, classify(err)
	}
	return decodeBatch(ref, fields)
}

// List is Jobs.List for a tenant's batches.
func (b *Batches) List(ctx context.Context, tenant string, cursor int64, limit int) ([]*Batch, int64, error) {
	ids, next, err := newest(ctx, b.client, keys.TenantBatches(tenant), cursor, limit)
	if err != nil {
		return nil, 0, err
	}
	replies, err := redisOf(b.client).Pipelined(ctx, func(p redis.Pipeliner) error {
		for _, id := range ids {
			p.HGetAll(ctx, keys.Batch(BatchRef{tenant, id}.String()))
		}
		return nil
	})
	if err != nil {
		return nil, 0, classify(err)
	}
	var batches []*Batch
	for i, reply := range replies {
		batch, err := decodeBatch(BatchRef{tenant, ids[i]}, reply.(*redis.MapStringStringCmd).Val())
		switch {
		case err == nil:
			batches = append(batches, batch)
		case !errors.Is(err, ErrExpired):
			return nil, 0, err
		}
	}
	return batches, next, nil
}

// CompletePendingWork is CompleteWork for some of the batches that need it.
func (b *Batches) CompletePendingWork(ctx context.Context, nudge func(incarnation string)) error {
	batches, err := redisOf(b.client).SRandMemberN(ctx, keys.BatchWork, 1000).Result()
	for _, batch := range batches {
		if err := b.CompleteWork(ctx, BatchRef(ParseRef(batch)), nudge); err != nil {
			return err
		}
	}
	return classify(err)
}

// Oldest returns the oldest batch of format 1 that has not expired and its age, which is 0 if there is none.
func (b *Batches) Oldest(ctx context.Context) (BatchRef, time.Duration, error) {
	p := redisOf(b.client).Pipeline()
	oldest, now := p.ZRangeWithScores(ctx, keys.BatchStarts, 0, 0), p.Time(ctx)
	if _, err := p.Exec(ctx); err != nil || len(oldest.Val()) == 0 {
		return BatchRef{}, 0, classify(err)
	}
	first := oldest.Val()[0]
	return BatchRef(ParseRef(first.Member.(string))), now.Val().Sub(time.UnixMicro(int64(first.Score))), nil
}

// AddTerms adds those that the batch lacks. Call it before their rows are appended.
func (b *Batches) AddTerms(ctx context.Context, batch *Batch, terms map[Terms]bool) error {
	var fields []any
	for t := range terms {
		for _, field := range t.fields() {
			if !batch.has(field) {
				fields = append(fields, field)
			}
		}
	}
	if fields == nil {
		return nil
	}
	return b.change(ctx, batchAddTermsScript, script.Args{"batch": batch.Ref.String(), "field_list": fields})
}
