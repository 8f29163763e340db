//go:build linux

package worker

import (
	"context"
	"log/slog"
	"slices"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/worker/executor"
)

// sweeper finds jobs about which the worker and the ledger no longer agree. It ignores
// an outage of Redis, which the heartbeat reports.
type sweeper struct {
	incarnation    string
	ledger         *queue.Ledger
	jobs           *heldJobs
	sessions       *session.Keeper
	natsConnected  func() bool
	redisMayForget bool
	log            *slog.Logger
}

// dropCanceled lets go of the jobs that wait here in vain, and would keep others waiting.
// It touches no job that has a slot.
func (s *sweeper) dropCanceled(ctx context.Context) {
	for retry.Sleep(ctx, queue.HeartbeatInterval) {
		waiting := slices.DeleteFunc(s.jobs.taken(), func(job *executor.Job) bool { return job.Slots().Granted() })
		if len(waiting) == 0 {
			continue
		}
		ended := s.endedAmong(ctx, waiting)
		for _, job := range waiting {
			// Another worker may still be able to download what a job needs.
			cannotDownload := !s.natsConnected() && !job.Slots().Waiting() && !job.Slots().InSession()
			if ended[job.Ref()] || cannotDownload {
				job.Abandon()
			}
		}
	}
}

// endedAmong finds the jobs that were canceled or have expired.
func (s *sweeper) endedAmong(ctx context.Context, jobs []*executor.Job) map[queue.Ref]bool {
	var refs []queue.Ref
	for _, job := range jobs {
		refs = append(refs, job.Ref())
	}
	records, _ := s.ledger.Jobs.GetAll(ctx, refs)
	ended := map[queue.Ref]bool{}
	for _, record := range records {
		ended[record.Ref] = record.Status().Final()
	}
	return ended
}

// endForgotten ends the jobs that the ledger still lists as held here after this worker
// has finished them, which would otherwise be running for ever. Redis has refused their
// results for good, or is unsafe and has dropped them. An unsafe Redis can also leave
// sessions that only one side knows.
func (s *sweeper) endForgotten(ctx context.Context) {
	knownHistory := ""
	for retry.Sleep(ctx, queue.HeartbeatInterval) {
		if lost, _ := s.ledger.Holds.EndOrphans(ctx, s.incarnation, s.jobs.has); lost > 0 {
			s.log.Error("Redis has refused or forgotten results, so their jobs are lost", "jobs", lost)
		}
		if !s.redisMayForget {
			continue
		}
		history, err := s.ledger.Server.ReplicationID(ctx)
		if err == nil && history != knownHistory && s.sessions.Reconcile(ctx) == nil {
			knownHistory = history
		}
	}
}
