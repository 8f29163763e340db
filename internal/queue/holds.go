package queue

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/script"
)

var (
	takeScript       = loadScript("hold_take")
	claimScript      = loadScript("hold_claim")
	finishScript     = loadScript("hold_finish")
	setBackScript    = loadScript("hold_set_back")
	releaseScript    = loadScript("hold_release")
	postponeScript   = loadScript("hold_postpone")
	awaitRoomScript  = loadScript("hold_await_room")
	detachScript     = loadScript("hold_detach")
	shouldMoveScript = loadScript("hold_should_move")
)

// ErrNotHeld means that a job is not, or is no longer, this worker's to run.
var ErrNotHeld = errors.New("the job is not this worker's to run")

// Hold identifies one worker's ownership of a job, from the take to the finish.
type Hold struct {
	Ref Ref
	// Token is random, and new for each ticket that the worker gets.
	Token string
	// Ticket is the number of that ticket.
	Ticket int64
}

// Holds is a worker's side of a job: it takes the job, claims the right to start it, and
// finishes it or gives it back.
type Holds struct{ client connection }

// Take notes a worker on the job of a ticket, and returns the job and its encoded spec.
func (h *Holds) Take(ctx context.Context, ticket Ticket, incarnation, token string) (*Record, []byte, error) {
	reply, err := run(ctx, h.client, takeScript, script.Args{
		"ref":           ticket.Ref.String(),
		"ticket_number": ticket.Number,
		"incarnation":   incarnation,
		"token":         token,
	}).Slice()
	if errors.Is(err, redis.Nil) {
		return nil, nil, ErrNotHeld
	}
	if err != nil {
		return nil, nil, err
	}
	record, err := decodeRecord(ticket.Ref, reply[:2])
	return record, []byte(text(reply, 2)), err
}

// Claim asks for the right to start the job on some slots, and returns the attempt's number.
// Nothing but a nil error grants it.
func (h *Holds) Claim(ctx context.Context, hold Hold, slots int) (int, error) {
	return h.claim(ctx, script.Args{"ref": hold.Ref.String(), "token": hold.Token, "slots": slots})
}

// TakeAndClaim is Take and Claim in one step.
func (h *Holds) TakeAndClaim(ctx context.Context, ticket Ticket, incarnation, token string, slots int) (int, error) {
	return h.claim(ctx, script.Args{
		"slots":         slots,
		"ref":           ticket.Ref.String(),
		"token":         token,
		"ticket_number": ticket.Number,
		"incarnation":   incarnation,
	})
}

func (h *Holds) claim(ctx context.Context, args script.Args) (int, error) {
	attempt, err := run(ctx, h.client, claimScript, args).Int()
	if err == nil && attempt == 0 {
		err = ErrNotHeld
	}
	return attempt, err
}

// Finish offers the job's result, and returns the job as it then stands. The
// first result wins. After StatusLost an idempotent job may be queued again.
func (h *Holds) Finish(ctx context.Context, hold Hold, status api.Status, result Result) (*Record, error) {
	return h.endHold(ctx, hold, finishScript, script.Args{
		"ref":         hold.Ref.String(),
		"token":       hold.Token,
		"status":      string(status),
		"result":      codec.MustMarshal(result),
		"object":      cmp.Or(result.Archive, &Archive{}).Object,
		"slot_us":     result.SlotTime.Microseconds(),
		"cpu_us":      (result.CPU + result.BuildCPU).Microseconds(),
		"output_lost": status.Verdict() && result.Output != nil && result.Output.Lost,
	})
}

// SetBack gives back an unclaimed job that could not start, for a reason that
// may pass. After a few of these, the cause becomes its result.
func (h *Holds) SetBack(ctx context.Context, hold Hold, cause *api.Error) (*Record, error) {
	return h.endHold(ctx, hold, setBackScript, script.Args{
		"ref":    hold.Ref.String(),
		"token":  hold.Token,
		"result": codec.MustMarshal(Result{Error: cause}),
	})
}

// Release gives back a job that this worker has not started and never will. A
// take with its ticket is refused from then on, however late it arrives.
func (h *Holds) Release(ctx context.Context, hold Hold) (*Record, error) {
	return h.endHold(ctx, hold, releaseScript, script.Args{"ref": hold.Ref.String(), "token": hold.Token, "ticket_number": hold.Ticket})
}

// Postpone gives back an unclaimed job that this worker has no room to wait for.
// The jobs behind it get their turns during the pause. idle is how long it has kept a slot empty.
func (h *Holds) Postpone(ctx context.Context, hold Hold, pause, idle time.Duration) error {
	return run(ctx, h.client, postponeScript, script.Args{
		"ref":           hold.Ref.String(),
		"token":         hold.Token,
		"pause_seconds": pause.Seconds(),
		"idle_seconds":  idle.Seconds(),
	}).Err()
}

// AwaitRoom notes that the job has ended, and that its output does not fit its tenant's share of
// the store. The tenant's other jobs wait until this one is finished.
func (h *Holds) AwaitRoom(ctx context.Context, hold Hold) error {
	return run(ctx, h.client, awaitRoomScript, script.Args{"ref": hold.Ref.String(), "token": hold.Token}).Err()
}

// Detach leaves a running background job to the next incarnation of its worker, which gets the same hold.
func (h *Holds) Detach(ctx context.Context, hold Hold, incarnation string) error {
	return run(ctx, h.client, detachScript, script.Args{"ref": hold.Ref.String(), "token": hold.Token, "incarnation": incarnation}).Err()
}

// ShouldMove reports whether a job that has waited on its worker for these slots and this memory
// should be released, because another worker has them free.
func (h *Holds) ShouldMove(ctx context.Context, hold Hold, slots int, memoryMB int64, waited time.Duration) (bool, error) {
	return run(ctx, h.client, shouldMoveScript, script.Args{
		"ref":       hold.Ref.String(),
		"token":     hold.Token,
		"slots":     slots,
		"memory_mb": memoryMB,
		"waited_us": waited.Microseconds(),
	}).Bool()
}

// endHold runs a script that returns the job.
func (h *Holds) endHold(ctx context.Context, hold Hold, lua *script.Script, args script.Args) (*Record, error) {
	reply, err := run(ctx, h.client, lua, args).Result()
	if err != nil {
		return nil, err
	}
	return decodeRecord(hold.Ref, reply)
}
