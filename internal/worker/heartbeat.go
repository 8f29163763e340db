//go:build linux

package worker

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/session"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/worker/templatecache"
)

// heartbeat keeps an incarnation alive in the ledger, and passes on what the ledger answers.
type heartbeat struct {
	incarnation string
	ledger      *queue.Ledger
	// nudges tell of news that should not wait for the next beat.
	nudges    func(incarnation string) (_ <-chan *bus.Message, stop func())
	life      *lifetime
	jobs      *heldJobs
	drain     *drainState
	load      *loadReporter
	templates *templatecache.Cache
	sessions  *session.Keeper
	log       *slog.Logger
}

// run beats for as long as there may be results to report, or sessions to save. An outage of Redis changes
// nothing here: only the ledger can declare the worker dead.
func (h *heartbeat) run() {
	ctx := h.life.heartbeats.ctx
	nudges, stop := h.nudges(h.incarnation)
	defer stop()
	ticker := time.NewTicker(queue.HeartbeatInterval)
	defer ticker.Stop()
	trouble := telemetry.Trouble{Log: h.log, What: "send heartbeats"}
	stopping := h.life.starts.ctx.Done()
	for {
		err := h.beat(ctx)
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, queue.ErrFenced) {
			h.log.Error("the ledger has declared this worker dead: killing its jobs and registering anew")
			h.life.runs.end(err)
			return
		}
		trouble.Note(err)
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-nudges:
		case <-stopping: // the ledger should hear of that at once
			stopping = nil
		}
	}
}

func (h *heartbeat) beat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*queue.HeartbeatInterval)
	defer cancel()
	news, err := h.ledger.Workers.Heartbeat(ctx, h.incarnation, h.condition())
	if err != nil {
		return err
	}
	h.templates.SetCurrent(news.Revisions)
	h.jobs.cancel(news.Cancels)
	h.sessions.Notice(news.Sessions)
	h.sessions.SetDraining(news.Drain)
	if h.drain.set(news.Drain) {
		h.log.Info("an operator has drained or resumed this worker", "takes_jobs", !news.Drain)
	}
	return nil
}

func (h *heartbeat) condition() queue.Condition {
	intakeStopped := h.drain.intakeStopped() // first, so that no job can come after the count
	jobs := h.jobs.countOutsideSessions()
	report := h.load.report(jobs)
	report.Waits = h.jobs.waits()
	freeSlots, freeMemoryMB := h.load.slots.Free()
	return queue.Condition{
		Stopping:     h.life.starts.ctx.Err() != nil,
		Drained:      intakeStopped && jobs == 0 && h.sessions.Count() == 0,
		LowDisk:      h.load.lowDisk(),
		SessionsFull: report.Fault != "",
		FullFor:      h.sessions.FullFor(),
		Crowded:      h.sessions.Crowded(),
		FreeSlots:    freeSlots,
		FreeMemoryMB: freeMemoryMB,
		Report:       report,
	}
}
