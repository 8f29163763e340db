package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	batchCreateScript = loadScript("batch_create")
	batchCloseScript  = loadScript("batch_close")
	batchRetryScript  = loadScript("batch_retry")
	batchWorkScript   = loadScript("batch_work")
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

// BatchRef names a batch.
type BatchRef struct{ Tenant, ID string }

func (r BatchRef) String() string { return r.Tenant + ":" + r.ID }

// BatchHead is what a batch was created with.
type BatchHead struct {
	Name     string            `json:"name,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	Defaults api.BatchDefaults `json:"defaults"`
}

// Batch is a batch as the ledger has it.
type Batch struct {
	Ref    BatchRef
	Head   BatchHead
	fields map[string]string
}

func decodeBatch(ref BatchRef, fields map[string]string) (*Batch, error) {
	if len(fields) == 0 {
		return nil, ErrNotFound
	}
	if err := codec.CheckVersion("batch "+ref.ID, int(integer(fields["v"])), FormatVersion); err != nil {
		return nil, err
	}
	b := &Batch{Ref: ref, fields: fields}
	if b.has("expired") {
		return nil, ErrExpired
	}
	if err := codec.Unmarshal([]byte(fields["head"]), &b.Head); err != nil {
		return nil, fmt.Errorf("read batch %s: %w", ref, err)
	}
	return b, nil
}

func (b *Batch) has(field string) bool { return b.fields[field] != "" }

func (b *Batch) time(field string) time.Time { return time.UnixMicro(integer(b.fields[field])).UTC() }

// Fingerprint returns the one that it was created with.
func (b *Batch) Fingerprint() string { return b.fields["fingerprint"] }

// State returns where the batch stands.
func (b *Batch) State() api.BatchState {
	switch {
	case !b.has("closed"):
		return api.BatchOpen
	case !b.has("rested"):
		return api.BatchClosed
	}
	return api.BatchFinished
}

// Info returns the batch as callers see it.
func (b *Batch) Info(retention time.Duration) api.Batch {
	info := api.Batch{
		ID: b.Ref.ID, Name: b.Head.Name, Labels: b.Head.Labels, State: b.State(), Canceled: b.has("canceled"),
		Round: int(integer(b.fields["round"])), Counts: map[api.Status]int64{}, OutputLost: integer(b.fields["output_lost"]),
		CreatedAt: b.time("created"), ResultSubject: api.ResultSubject(b.Ref.Tenant, b.Ref.ID, "*"),
	}
	if info.Labels == nil {
		info.Labels = map[string]string{}
	}
	for _, status := range api.Statuses() {
		info.Counts[status] = integer(b.fields["jobs:"+string(status)])
		info.Rows += info.Counts[status]
	}
	if b.has("rested") {
		info.ExpiresAt = new(b.time("rested").Add(retention))
	}
	if info.State == api.BatchFinished {
		info.FinishedAt = new(b.time("rested"))
	}
	return info
}

func (l *Ledger) changeBatch(ctx context.Context, s *script.Script, args script.Args) error {
	reply, err := l.run(ctx, s, args).Slice()
	if err != nil {
		return err
	}
	return refusal(reply)
}

// CreateBatch creates an open batch, unless the same one exists.
func (l *Ledger) CreateBatch(ctx context.Context, ref BatchRef, fingerprint string, head BatchHead) error {
	return l.changeBatch(ctx, batchCreateScript, script.Args{
		"batch":       ref.String(),
		"fingerprint": fingerprint,
		"head":        codec.MustMarshal(head),
		"row_prefix":  ref.job("").String(),
	})
}

// CloseBatch ends the adding of rows.
func (l *Ledger) CloseBatch(ctx context.Context, ref BatchRef) error {
	return l.changeBatch(ctx, batchCloseScript, script.Args{"batch": ref.String(), "cancel": false})
}

// CancelBatch closes a batch that is not finished, and lets none of its jobs
// start from now on. WorkOnBatch then cancels them.
func (l *Ledger) CancelBatch(ctx context.Context, ref BatchRef) error {
	return l.changeBatch(ctx, batchCloseScript, script.Args{"batch": ref.String(), "cancel": true})
}

// RetryBatch picks the rows that have ended lost, error or expired, or without their
// output, unless it has had this round. WorkOnBatch then gives them new jobs.
func (l *Ledger) RetryBatch(ctx context.Context, ref BatchRef, round int) error {
	return l.changeBatch(ctx, batchRetryScript, script.Args{"batch": ref.String(), "round": round})
}

// WorkOnBatch completes a cancel, retry or deletion that has begun. It calls
// nudge with each incarnation that has a job to give up.
func (l *Ledger) WorkOnBatch(ctx context.Context, ref BatchRef, nudge func(incarnation string)) error {
	for {
		reply, err := l.run(ctx, batchWorkScript, script.Args{"batch": ref.String(), "tombstone_ms": TombstoneTime.Milliseconds()}).Slice()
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

// Batch returns a batch.
func (l *Ledger) Batch(ctx context.Context, ref BatchRef) (*Batch, error) {
	fields, err := l.client.HGetAll(ctx, keys.Batch(ref.String())).Result()
	if err != nil {
		return nil, classify(err)
	}
	return decodeBatch(ref, fields)
}

// Batches is List for a tenant's batches.
func (l *Ledger) Batches(ctx context.Context, tenant string, cursor int64, limit int) ([]*Batch, int64, error) {
	ids, next, err := l.newest(ctx, keys.TenantBatches(tenant), cursor, limit)
	if err != nil {
		return nil, 0, err
	}
	replies, err := l.client.Pipelined(ctx, func(p redis.Pipeliner) error {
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
		switch batch, err := decodeBatch(BatchRef{tenant, ids[i]}, reply.(*redis.MapStringStringCmd).Val()); {
		case err == nil:
			batches = append(batches, batch)
		case !errors.Is(err, ErrExpired):
			return nil, 0, err
		}
	}
	return batches, next, nil
}
