//go:build linux

package executor

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/worker/slots"
)

// DeliveryTimeout is how long a stopping worker should let its jobs deliver their results.
const DeliveryTimeout = 15 * time.Second

var errCanceled = errors.New("the job was canceled")

// Lifetime is what a worker allows its jobs. A worker that stops ends these in order.
type Lifetime struct {
	// When Start ends, a job that has not been claimed goes back.
	Start context.Context
	// Detach is closed if background jobs are to run on without this process. That comes before the end of Run.
	Detach <-chan struct{}
	// When Run ends, the job's processes are killed.
	Run context.Context
	// When Deliver ends, its result is given up.
	Deliver context.Context
}

// Job is one ticket's way through a worker. Its exported methods are safe to call while it is executed.
type Job struct {
	ticket      queue.Ticket
	incarnation string
	hold        queue.Hold
	slots       *slots.Reservation
	arrived     time.Time
	span        trace.Span

	// startCtx is canceled when the worker stops taking jobs, or by Abandon.
	startCtx context.Context
	abandon  context.CancelFunc
	// runCtx is canceled with workerCtx, by Cancel, or when the job's session ends.
	runCtx context.Context
	kill   context.CancelCauseFunc
	// workerCtx and deliverCtx are the lifetime's Run and Deliver.
	workerCtx, deliverCtx context.Context

	detach <-chan struct{}

	taken, inBackground atomic.Bool
	// waitingFor has the api.WaitReason of the last download or store that the job had to wait for.
	waitingFor atomic.Value
}

// NewJob returns the job of a ticket that a worker's incarnation has got. It must be executed.
func NewJob(ticket queue.Ticket, incarnation string, reservation *slots.Reservation, lifetime Lifetime) *Job {
	j := &Job{
		ticket: ticket, incarnation: incarnation, slots: reservation, arrived: time.Now(),
		hold:      queue.Hold{Ref: ticket.Ref, Token: api.NewID(), Ticket: ticket.Number},
		span:      trace.SpanFromContext(context.Background()),
		workerCtx: lifetime.Run, deliverCtx: lifetime.Deliver, detach: lifetime.Detach,
	}
	j.startCtx, j.abandon = context.WithCancel(lifetime.Start)
	j.runCtx, j.kill = context.WithCancelCause(lifetime.Run)
	return j
}

// Ref names the job.
func (j *Job) Ref() queue.Ref { return j.hold.Ref }

// Token tells this try at the job from all others.
func (j *Job) Token() string { return j.hold.Token }

// Taken reports whether the ledger has noted this worker on the job.
func (j *Job) Taken() bool { return j.taken.Load() }

// InBackground reports whether the job is a background one whose program has started.
func (j *Job) InBackground() bool { return j.inBackground.Load() }

// Slots returns the job's reservation.
func (j *Job) Slots() *slots.Reservation { return j.slots }

// Cancel kills the job's processes.
func (j *Job) Cancel() { j.kill(errCanceled) }

// EndForHibernation kills a background job whose session is about to hibernate.
func (j *Job) EndForHibernation() {
	j.kill(api.NewError(api.CodeSessionHibernated, "its session hibernates because the worker is stopping, which ends its processes"))
}

// Abandon gives the job back, unless it has been claimed.
func (j *Job) Abandon() { j.abandon() }

// WaitReason says what a job without slots is waiting for, if that is known.
func (j *Job) WaitReason() (_ api.WaitReason, known bool) {
	if j.slots.Waiting() {
		return api.WaitSlots, true
	}
	reason, waited := j.waitingFor.Load().(api.WaitReason)
	return reason, waited && !j.slots.Granted()
}

// awaitInputs and awaitImage are called before the job waits for a download. They let others have its slot.
func (j *Job) awaitInputs(ctx context.Context) error {
	j.waitingFor.Store(api.WaitInputs)
	return j.slots.BeginDownload(ctx)
}

func (j *Job) awaitImage() {
	j.waitingFor.Store(api.WaitImage)
	j.slots.Yield()
}

// askLedger repeats a call until it has a clear reply, or until ctx ends. A call that is
// under way is not cut short by that.
func (j *Job) askLedger(ctx context.Context, call func(context.Context) error) error {
	return retry.While(ctx, queue.Temporary, func() error { return call(j.deliverCtx) })
}

func (j *Job) startSpan(tracer trace.Tracer, traceparent string) {
	_, j.span = tracer.Start(telemetry.Continue(j.startCtx, traceparent), "job",
		trace.WithSpanKind(trace.SpanKindConsumer), telemetry.Job(j.Ref().Tenant, j.Ref().ID))
}

// traced returns ctx with the job's span.
func (j *Job) traced(ctx context.Context) context.Context { return trace.ContextWithSpan(ctx, j.span) }

func (j *Job) close() {
	j.span.End()
	j.kill(nil)
	j.abandon()
	j.slots.Close()
}
