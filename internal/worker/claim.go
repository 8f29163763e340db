//go:build linux && !sandq_noclaim

package worker

import (
	"context"

	"github.com/sandq/sandq/internal/queue"
)

const claimCanTake = true

// claim returns the attempt's number. The job may start only if the error is nil.
// With a ticket, it takes the job too.
func (j *job) claim(untaken *queue.Ticket) (attempt int, err error) {
	if err := j.starting.Err(); err != nil {
		return 0, err
	}
	err = j.insist(j.starting, func(ctx context.Context) (err error) {
		if untaken != nil {
			attempt, err = j.ledger.TakeAndClaim(ctx, *untaken, j.id, j.hold.Token)
		} else {
			attempt, err = j.ledger.Claim(ctx, j.hold)
		}
		return err
	})
	return attempt, err
}
