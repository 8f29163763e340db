package dispatcher

import (
	"context"
	"errors"
	"math"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/telemetry"
)

// ledgerPoll is how often a waiter asks the ledger, in case NATS dropped the result.
const ledgerPoll = time.Second

// Get returns a job.
func (s *Service) Get(ctx context.Context, ref queue.Ref, view View) (*api.Job, error) {
	return s.observe(ctx, ref, view, nil)
}

// Cancel ends a job that waits, or asks its worker to kill it, and returns the job.
func (s *Service) Cancel(ctx context.Context, ref queue.Ref, view View) (*api.Job, error) {
	return s.observe(ctx, ref, view, func() (*queue.Record, error) {
		record, holder, err := s.ledger.Cancel(ctx, ref)
		if holder != "" {
			s.store.Nudge(holder)
		}
		s.wakeOutbox()
		return record, err
	})
}

// observe subscribes, calls act unless that is nil, and waits as the view says.
func (s *Service) observe(ctx context.Context, ref queue.Ref, view View, act func() (*queue.Record, error)) (*api.Job, error) {
	record, job, err := s.await(ctx, ref, view, act)
	switch {
	case errors.Is(err, queue.ErrNotFound):
		return nil, jobNotFound(ref.ID)
	case err != nil || job != nil:
		return job, err
	}
	if view.Output {
		if err := callOf(ctx).out.reserve(ctx, storedBytes(record)); err != nil {
			return nil, err
		}
	}
	return s.present(ctx, record, view.Output)
}

// await returns the job's last record, or the whole job if its result message will do.
func (s *Service) await(ctx context.Context, ref queue.Ref, view View, act func() (*queue.Record, error)) (record *queue.Record, _ *api.Job, err error) {
	var published <-chan *results.Message
	if view.Wait > 0 {
		watch := s.store.Watch(ref.Tenant, ref.ID, false)
		defer watch.Close()
		if published = watch.Result; act == nil {
			watch.Confirm(ctx)
		}
	}
	if act != nil {
		record, err = act()
	} else {
		record, err = s.ledger.Get(ctx, ref)
	}
	if err != nil {
		return nil, nil, err
	}
	for deadline := time.Now().Add(view.Wait); !record.Status().Final() && time.Until(deadline) > 0; {
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case <-s.stopping:
			deadline = time.Now()
		case <-time.After(min(ledgerPoll, time.Until(deadline))):
		case msg := <-published:
			if job := s.fromMessage(ctx, msg, record, view); job != nil {
				return nil, job, nil
			}
		}
		// The job was accepted, so an outage of Redis must not turn the reply into an error.
		if latest, err := s.ledger.Get(ctx, ref); err == nil {
			record = latest
		}
	}
	return record, nil, nil
}

// fromMessage returns the job if its result message has just what the view needs, and there is room for it now.
func (s *Service) fromMessage(ctx context.Context, msg *results.Message, record *queue.Record, view View) *api.Job {
	out := callOf(ctx).out
	if !view.Output || !out.tryReserve(int64(len(msg.Data))) {
		return nil
	}
	result, traceparent, err := results.DecodeResult(msg)
	if err != nil || !result.OutputComplete || !result.CreatedAt.Equal(record.CreatedAt()) {
		out.release()
		return nil
	}
	_, span := s.tracer.Start(telemetry.Continue(ctx, traceparent), "deliver", trace.WithSpanKind(trace.SpanKindConsumer))
	defer span.End()
	job := &api.Job{JobInfo: result.JobInfo}
	job.SetOutput(result.Stdout, result.Stderr)
	return job
}

// storedBytes is the size of a final job's output and report.
func storedBytes(record *queue.Record) int64 {
	if !record.Status().Final() {
		return 0
	}
	sealed := record.Output()
	return sealed.Stdout.Bytes + sealed.Stderr.Bytes + record.Result.ReportBytes
}

// present returns a job. For one with its output, the caller has reserved storedBytes.
func (s *Service) present(ctx context.Context, record *queue.Record, withOutput bool) (*api.Job, error) {
	job := &api.Job{JobInfo: s.describe(ctx, record, nil)}
	if withOutput && job.Status.Final() {
		stdout, stderr, err := s.readOutput(ctx, record, &job.JobInfo, math.MaxInt64)
		if err != nil {
			return nil, err
		}
		job.SetOutput(stdout, stderr)
		if _, err := s.attachReport(ctx, record, &job.JobInfo, math.MaxInt64); err != nil {
			return nil, err
		}
	}
	return job, nil
}

// describe adds to the record why a job waits, if it waits in vain. It keeps in
// stalled, unless that is nil, what it has found of each group.
func (s *Service) describe(ctx context.Context, record *queue.Record, stalled map[string]string) api.JobInfo {
	info := record.Info()
	if group := record.Group(); info.Status == api.StatusQueued && info.Session == "" && s.gate.lastLoads()[group].Slots == 0 {
		var known bool
		if info.Waiting, known = stalled[group]; !known {
			info.Waiting = s.ledger.Stalled(ctx, group)
		}
		if stalled != nil {
			stalled[group] = info.Waiting
		}
	}
	return info
}

// readOutput returns up to most bytes of each sealed stream. It marks info if
// JetStream has lost any of them.
func (s *Service) readOutput(ctx context.Context, record *queue.Record, info *api.JobInfo, most int64) (stdout, stderr []byte, err error) {
	sealed := record.Output()
	if sealed.IsInline() {
		return sealed.Stdout.Inline, sealed.Stderr.Inline, nil
	}
	end := results.Offsets{Stdout: min(sealed.Stdout.Bytes, most), Stderr: min(sealed.Stderr.Bytes, most)}
	stdout, stderr = make([]byte, 0, end.Stdout), make([]byte, 0, end.Stderr)
	for replay := s.store.Replay(record.Token(), results.Offsets{}); ; {
		chunk, err := replay.NextSealed(ctx, end)
		switch {
		case errors.Is(err, results.ErrMissing):
			info.OutputLost = true
			return stdout, stderr, nil
		case chunk == nil:
			return stdout, stderr, err
		case chunk.Stream == api.Stdout:
			stdout = append(stdout, chunk.Data...)
		default:
			stderr = append(stderr, chunk.Data...)
		}
	}
}

// jobPager reads a page of jobs from the ledger. It may use the status to leave some out.
type jobPager func(status api.Status, cursor int64, limit int) ([]*queue.Record, int64, error)

// list returns a page of jobs. With a filter, it looks at a bounded number of
// jobs, so a page may be short and still have a next.
func (s *Service) list(ctx context.Context, read jobPager, filter jobFilter, cursor int64, limit int) (jobs []api.JobInfo, next int64, err error) {
	const maxLooks = 20
	jobs, stalled := []api.JobInfo{}, map[string]string{}
	for looks := 0; looks < maxLooks && len(jobs) < limit && (looks == 0 || cursor != 0); looks++ {
		var records []*queue.Record
		if records, cursor, err = read(filter.status, cursor, limit-len(jobs)); err != nil {
			return nil, 0, err
		}
		for _, record := range records {
			if filter.selects(record) {
				jobs = append(jobs, s.describe(ctx, record, stalled))
			}
		}
	}
	return jobs, cursor, nil
}
