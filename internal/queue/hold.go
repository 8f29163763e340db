package queue

import (
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
)

// ErrNotHeld means that a job is not, or is no longer, this worker's to run.
var ErrNotHeld = errors.New("the job is not this worker's to run")

// Hold is a worker's grip on a job, from the take to the finish.
type Hold struct {
	Ref Ref
	// Token is random, and new for each ticket that the worker gets.
	Token string
	// Ticket is the number of that ticket.
	Ticket int64
}

// Take notes a worker on the job of a ticket, and returns the job and its encoded spec.
func (l *Ledger) Take(ctx context.Context, ticket Ticket, incarnation, token string) (*Record, []byte, error) {
	reply, err := l.run(ctx, takeScript, ticket.Ref.String(), ticket.Number, incarnation, token).Slice()
	if errors.Is(err, redis.Nil) {
		return nil, nil, ErrNotHeld
	}
	if err != nil {
		return nil, nil, err
	}
	record, err := decodeRecord(ticket.Ref, reply[:2])
	return record, []byte(text(reply, 2)), err
}

// Claim asks for the right to start the job, and returns the attempt's number.
// Nothing but a nil error grants it.
func (l *Ledger) Claim(ctx context.Context, hold Hold) (int, error) {
	return l.claim(ctx, hold.Ref.String(), hold.Token)
}

// TakeAndClaim is Take and Claim in one step.
func (l *Ledger) TakeAndClaim(ctx context.Context, ticket Ticket, incarnation, token string) (int, error) {
	return l.claim(ctx, ticket.Ref.String(), token, ticket.Number, incarnation)
}

func (l *Ledger) claim(ctx context.Context, args ...any) (int, error) {
	attempt, err := l.run(ctx, claimScript, args...).Int()
	if err == nil && attempt == 0 {
		err = ErrNotHeld
	}
	return attempt, err
}

// Finish offers the job's result, and returns the job as it then stands. The
// first result wins. After StatusLost an idempotent job may be queued again.
func (l *Ledger) Finish(ctx context.Context, hold Hold, status api.Status, result Result) (*Record, error) {
	return l.letGo(ctx, hold, string(status), result)
}

// SetBack gives back an unclaimed job that could not start, for a reason that
// may pass. After a few of these, the cause becomes its result.
func (l *Ledger) SetBack(ctx context.Context, hold Hold, cause *api.Error) (*Record, error) {
	return l.letGo(ctx, hold, "setback", Result{Error: cause})
}

// Release gives back a job that this worker has not started and never will. A
// take with its ticket is refused from then on, however late it arrives.
func (l *Ledger) Release(ctx context.Context, hold Hold) (*Record, error) {
	return l.letGo(ctx, hold, "release", Result{})
}

func (l *Ledger) letGo(ctx context.Context, hold Hold, word string, result Result) (*Record, error) {
	outputLost := api.Status(word).Verdict() && result.Output != nil && result.Output.Lost
	reply, err := l.run(ctx, finishScript, hold.Ref.String(), hold.Token, word, codec.MustMarshal(result), strings.Join(result.Blobs, " "), outputLost, hold.Ticket).Result()
	if err != nil {
		return nil, err
	}
	return decodeRecord(hold.Ref, reply)
}
