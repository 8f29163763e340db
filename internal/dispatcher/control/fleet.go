package control

import (
	"context"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/fleetstatus"
	"github.com/sandq/sandq/internal/queue"
)

// PingFunc fails while Redis or NATS does not answer.
type PingFunc func(context.Context) error

// Fleet shows an admin the load and the workers, and drains workers.
type Fleet struct {
	access *Access
	ledger *queue.Ledger
	census *fleetstatus.Census
	ping   PingFunc
	// nudge tells a worker that the ledger has news for it.
	nudge func(incarnation string)
}

// Ready fails while Redis or NATS does not answer. It takes no caller, because probes have no token.
func (f *Fleet) Ready(ctx context.Context) error {
	if err := f.ping(ctx); err != nil {
		return explain(ctx, f.access.log, err)
	}
	return nil
}

// Status describes the load of the whole fleet. The result must not be changed.
func (f *Fleet) Status(ctx context.Context, caller *Caller) (*api.FleetStatus, error) {
	return perform(ctx, f.access, caller, GetStatus, nil, func() (*api.FleetStatus, error) { return f.census.Status(ctx) })
}

// History returns samples of that load from the last ten minutes.
func (f *Fleet) History(ctx context.Context, caller *Caller) (*api.FleetHistory, error) {
	return perform(ctx, f.access, caller, GetHistory, nil, func() (*api.FleetHistory, error) { return new(f.census.History()), nil })
}

// Workers lists the live workers.
func (f *Fleet) Workers(ctx context.Context, caller *Caller) (*api.WorkerList, error) {
	return perform(ctx, f.access, caller, ListWorkers, nil, func() (*api.WorkerList, error) {
		records, err := f.ledger.Workers.List(ctx)
		list := &api.WorkerList{Workers: make([]api.Worker, len(records))}
		for i, record := range records {
			list.Workers[i] = record.Worker
		}
		return list, err
	})
}

// Worker returns a live worker.
func (f *Fleet) Worker(ctx context.Context, caller *Caller, id string) (*api.Worker, error) {
	return perform(ctx, f.access, caller, GetWorker, nil, func() (*api.Worker, error) { return f.read(ctx, id) })
}

// Drain has a worker finish its jobs and take no more. It hibernates each of its sessions at a quiet
// moment. With endSessions, it cancels their running jobs and hibernates them now.
func (f *Fleet) Drain(ctx context.Context, caller *Caller, id string, endSessions bool) (*api.Worker, error) {
	return perform(ctx, f.access, caller, DrainWorker, about("id", id), func() (*api.Worker, error) {
		incarnation, err := f.ledger.Workers.SetDrain(ctx, id, true)
		if err != nil {
			return nil, explainWorker(id, err)
		}
		if endSessions {
			err = f.hibernateSessionsOf(ctx, id)
		}
		f.nudge(incarnation)
		if err != nil {
			return nil, err
		}
		return f.read(ctx, id)
	})
}

// Resume has a drained worker take jobs again.
func (f *Fleet) Resume(ctx context.Context, caller *Caller, id string) (*api.Worker, error) {
	return perform(ctx, f.access, caller, ResumeWorker, about("id", id), func() (*api.Worker, error) {
		incarnation, err := f.ledger.Workers.SetDrain(ctx, id, false)
		if err != nil {
			return nil, explainWorker(id, err)
		}
		f.nudge(incarnation)
		return f.read(ctx, id)
	})
}

func (f *Fleet) read(ctx context.Context, id string) (*api.Worker, error) {
	record, err := f.ledger.Workers.Get(ctx, id)
	if err != nil {
		return nil, explainWorker(id, err)
	}
	return &record.Worker, nil
}

func (f *Fleet) hibernateSessionsOf(ctx context.Context, workerID string) error {
	sessions, err := f.ledger.Hosting.List(ctx, workerID)
	if err != nil {
		return err
	}
	for _, ref := range sessions {
		const cancelJobs = true
		if _, err := f.ledger.Hosting.Drain(ctx, ref, workerID, cancelJobs); err != nil {
			return err
		}
	}
	return nil
}
