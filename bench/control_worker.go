//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/template"
)

const simulatedSlots = 4

// simulation is a stack whose workers say to Redis and NATS all that real ones
// do, over connections of their own, but run nothing.
type simulation struct {
	*stack
	ctx  context.Context
	fail context.CancelCauseFunc
	// A job ends once it has a permit, and sends to ended once its result is published.
	permits, ended chan struct{}
	running        sync.WaitGroup
	idle           redisUse
}

func (b *bench) simulate(ctx context.Context, workers int) (*simulation, error) {
	s, err := b.startServers(ctx)
	if err != nil {
		return nil, err
	}
	sim := &simulation{stack: s, permits: make(chan struct{}, controlJobs), ended: make(chan struct{}, controlJobs)}
	sim.ctx, sim.fail = context.WithCancelCause(ctx)
	b.onEnd(func() error { sim.fail(nil); sim.running.Wait(); return nil })
	for i := range workers {
		w := &simulatedWorker{simulation: sim, id: fmt.Sprint("worker-", i), free: make(chan struct{}, simulatedSlots)}
		if w.Backend, err = backend.Connect(ctx, backend.Config{RedisURL: s.redis.URL(), NATSURL: s.natsURL, Name: w.id}, b.log); err != nil {
			return nil, err
		}
		sim.running.Go(func() {
			defer w.Close()
			sim.fail(w.work(b))
		})
	}
	return sim, sim.release(1, func(ctx context.Context) error { return s.awaitTemplate(ctx, api.DefaultTemplate) })
}

// release lets n jobs run, which submit may add meanwhile, and waits for their results.
func (sim *simulation) release(n int, submit work) error {
	for range n {
		sim.permits <- struct{}{}
	}
	if err := submit(sim.ctx); err != nil {
		return errors.Join(err, context.Cause(sim.ctx))
	}
	for range n {
		select {
		case <-sim.ended:
		case <-sim.ctx.Done():
			return context.Cause(sim.ctx)
		}
	}
	return nil
}

type simulatedWorker struct {
	*simulation
	*backend.Backend
	id   string
	free chan struct{}
	jobs sync.WaitGroup

	mu        sync.Mutex
	published []queue.Ref
}

// work beats, and empties the outbox, as often as a real worker does.
func (w *simulatedWorker) work(b *bench) error {
	for range simulatedSlots {
		w.free <- struct{}{}
	}
	if err := w.Ledger.Workers.Register(w.ctx, queue.Registration{Incarnation: w.id, ID: w.id, Group: template.DefaultGroup, Slots: simulatedSlots}); err != nil {
		return err
	}
	defer w.jobs.Wait()
	intake, err := w.Ledger.Tickets.StartIntake(template.DefaultGroup, w, b.log)
	if err != nil {
		return err
	}
	defer intake.Stop()
	sessions, err := w.Ledger.Tickets.StartSessionIntake(w.id, w, b.log)
	if err != nil {
		return err
	}
	defer sessions.Stop()
	w.jobs.Go(w.acknowledge)
	for err == nil && retry.Sleep(w.ctx, queue.HeartbeatInterval) {
		_, err = w.Ledger.Workers.Heartbeat(w.ctx, w.id, queue.Condition{})
	}
	w.fail(err)
	return err
}

func (w *simulatedWorker) acknowledge() {
	for retry.Sleep(w.ctx, 200*time.Millisecond) {
		w.mu.Lock()
		refs := w.published
		w.published = nil
		w.mu.Unlock()
		if err := w.Ledger.Outbox.Remove(w.ctx, refs); err != nil {
			w.fail(err)
		}
	}
}

// AwaitRoom is part of queue.Consumer.
func (w *simulatedWorker) AwaitRoom(ctx context.Context) int {
	select {
	case slot := <-w.free:
		w.free <- slot
		return 1
	case <-ctx.Done():
		return 0
	}
}

// Accept is part of queue.Consumer.
func (w *simulatedWorker) Accept(ticket queue.Ticket) {
	<-w.free
	w.jobs.Go(func() {
		defer func() { w.free <- struct{}{} }()
		if err := w.serve(ticket); err != nil && !errors.Is(err, queue.ErrNotHeld) {
			w.fail(err)
		}
	})
}

// serve claims the job at once, and holds its slot until it has a permit to end.
func (w *simulatedWorker) serve(ticket queue.Ticket) error {
	hold := queue.Hold{Ref: ticket.Ref, Token: api.NewID()}
	if _, err := w.Ledger.Holds.TakeAndClaim(w.ctx, ticket, w.id, hold.Token, 1); err != nil {
		return err
	}
	select {
	case <-w.permits:
	case <-w.ctx.Done():
		return nil
	}
	record, err := w.Ledger.Holds.Finish(w.ctx, hold, api.StatusSucceeded, queue.Result{
		ExitCode: new(0), Run: time.Millisecond, CPU: time.Millisecond, PeakMemory: 1 << 20, ImageDigest: simulatedImage, Output: new(queue.Output),
	})
	if err != nil {
		return err
	}
	if err := w.Results.PublishOutcome(w.ctx, results.Outcome{Info: record.Info()}); err != nil {
		return err
	}
	w.mu.Lock()
	w.published = append(w.published, hold.Ref)
	w.mu.Unlock()
	w.ended <- struct{}{}
	return nil
}

var simulatedImage = api.Digest(nil)
