//go:build linux

package queue_test

import (
	"slices"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// model is the ledger's rules without its indexes, scheduling or steps.
type model struct {
	clock   *time.Time
	jobs    map[queue.Ref]*modelJob
	batches map[queue.BatchRef]*modelBatch
}

type modelJob struct {
	*queue.NewJob
	ref                queue.Ref
	status             api.Status
	attempts, setbacks int
	worker, token      string
	cancel             bool
	deadline, rest     time.Time
	ended              time.Time

	batch *modelBatch
	line  int64
	retry int
}

type modelBatch struct {
	ref                       queue.BatchRef
	closed, canceled, expired bool
	round                     int
	// rows has the latest job of each line.
	rows map[int64]*modelJob
	// unswept and toRetry are the work that has been begun.
	unswept bool
	toRetry []*modelJob
	rested  time.Time
}

func (m *model) add(job *modelJob) {
	job.status = api.StatusQueued
	if job.StartWithin > 0 {
		job.deadline = m.clock.Add(job.StartWithin)
	}
	if job.batch != nil {
		job.ref, job.batch.rows[job.line] = job.batch.ref.Row(job.line, job.retry), job
	}
	m.jobs[job.ref] = job
}

func (m *model) end(job *modelJob, status api.Status) {
	if job.attempts > 0 && (status == api.StatusError || status == api.StatusExpired) {
		status = api.StatusLost
	}
	job.status, job.ended, job.worker, job.token = status, *m.clock, "", ""
}

// requeue lets a job wait again, after a pause that grows with its failures.
func (m *model) requeue(job *modelJob, failures int) {
	job.status, job.worker, job.token = api.StatusQueued, "", ""
	job.rest = m.clock.Add([]time.Duration{0, time.Second / 2, 2 * time.Second}[failures])
}

func (m *model) lose(job *modelJob) {
	if job.Idempotent && !job.cancel && job.attempts < 3 {
		m.requeue(job, job.attempts)
	} else {
		m.end(job, api.StatusLost)
	}
}

func (m *model) cancel(job *modelJob) {
	if job.status == api.StatusQueued {
		m.end(job, api.StatusCanceled)
	}
	job.cancel = true
}

func (m *model) expire(job *modelJob) {
	if job.status == api.StatusQueued && !job.deadline.IsZero() && !job.deadline.After(*m.clock) {
		m.end(job, api.StatusExpired)
	}
}

// mayStart ends a job that may not.
func (m *model) mayStart(job *modelJob) bool {
	if job.status == api.StatusQueued && job.batch != nil && job.batch.canceled {
		m.end(job, api.StatusCanceled)
	}
	m.expire(job)
	return !job.status.Final()
}

// held returns the job of a hold that is still good.
func (m *model) held(hold queue.Hold) *modelJob {
	if job := m.jobs[hold.Ref]; job != nil && job.token == hold.Token {
		return job
	}
	return nil
}

func (m *model) heldBy(worker string) (jobs []*modelJob) {
	for _, job := range m.jobs {
		if job.worker == worker {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

func (m *model) bury(worker string) {
	for _, job := range m.heldBy(worker) {
		if job.status == api.StatusRunning {
			m.lose(job)
		} else {
			m.requeue(job, 0)
		}
	}
}

func (m *model) work(b *modelBatch) {
	for _, old := range b.toRetry {
		m.add(&modelJob{NewJob: old.NewJob, batch: b, line: old.line, retry: old.retry + 1})
	}
	for _, job := range b.rows {
		if b.unswept {
			m.cancel(job)
		}
	}
	b.unswept, b.toRetry = false, nil
}

func (m *model) forgetOld() {
	old := func(t time.Time) bool { return !t.IsZero() && m.clock.Sub(t) >= retention }
	for _, b := range m.batches {
		b.expired = b.expired || old(b.rested)
	}
	for ref, job := range m.jobs {
		if job.batch == nil && old(job.ended) || job.batch != nil && job.batch.expired {
			delete(m.jobs, ref)
		}
	}
}

// settle notes since when a batch has had nothing to do, and returns its state and counts.
func (m *model) settle(b *modelBatch) (api.BatchState, counts) {
	tally := counts{}
	for _, job := range b.rows {
		tally[job.status]++
	}
	if tally[api.StatusQueued]+tally[api.StatusRunning] > 0 || len(b.toRetry) > 0 {
		b.rested = time.Time{}
	} else if b.rested.IsZero() {
		b.rested = *m.clock
	}
	states := []api.BatchState{api.BatchOpen, api.BatchClosed, api.BatchFinished}
	return states[slices.Index([]bool{!b.closed, b.rested.IsZero(), true}, true)], tally
}
