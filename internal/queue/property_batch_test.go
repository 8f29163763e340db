//go:build linux

package queue_test

import (
	"time"

	"pgregory.net/rapid"

	"github.com/sandq/sandq/internal/queue"
)

// drawBatch creates a batch or repeats that, and returns the refusal that any call on it must get.
func (m *machine) drawBatch(t *rapid.T) (*modelBatch, error) {
	ref := queue.BatchRef(queue.ParseRef(pick(t, "batch", "a:x", "a:y", "b:x")))
	b := m.model.batches[ref]
	if b == nil {
		b = &modelBatch{ref: ref, rows: map[int64]*modelJob{}}
		m.model.batches[ref] = b
	}
	var refusal error
	if b.expired {
		refusal = queue.ErrExpired
	}
	m.fails(m.Batches.Create(ctx, ref, "print", queue.BatchHead{}), refusal)
	return b, refusal
}

func (m *machine) append(t *rapid.T) {
	b, want := m.drawBatch(t)
	var rows, fresh []queue.NewRow
	for _, line := range rapid.SliceOfNDistinct(rapid.Int64Range(1, 12), 1, 4, rapid.ID).Draw(t, "lines") {
		row := queue.NewRow{Line: line, Job: m.drawJob(t, b.ref.Tenant, m.next("row"))}
		rows = append(rows, row)
		switch first := b.rows[line]; {
		case want != nil:
		case first != nil && first.Fingerprint != row.Job.Fingerprint:
			want = queue.ErrConflict
		case first == nil && b.closed:
			want = queue.ErrClosed
		case first == nil:
			fresh = append(fresh, row)
		}
	}
	m.fails(m.Rows.Append(ctx, b.ref, rows), want)
	for _, row := range fresh {
		if want == nil {
			m.model.add(&modelJob{NewJob: row.Job, batch: b, line: row.Line})
		}
	}
}

func (m *machine) closeBatch(t *rapid.T) {
	b, want := m.drawBatch(t)
	finished := b.closed && !b.rested.IsZero()
	if pick(t, "cancel", false, true) {
		m.fails(m.Batches.Cancel(ctx, b.ref), want)
		if !finished && !b.canceled {
			b.canceled, b.unswept, b.toRetry = true, true, nil
		}
	} else {
		m.fails(m.Batches.Close(ctx, b.ref), want)
	}
	if !b.closed {
		b.closed, b.rested = true, time.Time{}
	}
}

func (m *machine) retryBatch(t *rapid.T) {
	b, want := m.drawBatch(t)
	round := b.round + pick(t, "rounds ahead", 1, 1, 0, 2)
	switch {
	case want != nil || round == b.round:
	case b.canceled:
		want = queue.ErrClosed
	case round > b.round+1:
		want = queue.ErrRound
	default:
		b.round, b.toRetry = round, nil
		for _, job := range b.rows {
			if retryable(job.status) {
				b.toRetry = append(b.toRetry, job)
			}
		}
	}
	m.fails(m.Batches.Retry(ctx, b.ref, round), want)
}

func (m *machine) work(*rapid.T) {
	m.must(m.Batches.CompletePendingWork(ctx, noNudge))
	m.workInModel()
}

func (m *machine) workInModel() {
	for _, b := range m.model.batches {
		if !b.expired {
			m.model.work(b)
		}
	}
}
