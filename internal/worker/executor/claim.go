//go:build linux && !sandq_noclaim

package executor

import "context"

// claimCanTake is false only in the sabotaged build with which the chaos test checks itself.
const claimCanTake = true

// claim asks the ledger for the one right to start the job, and returns the attempt's number.
// The job may start only if the error is nil. After an unclear reply it asks again with
// the same token, which the ledger recognizes.
func claim(ledger Ledger, job *Job) (attempt int, err error) {
	if err := job.startCtx.Err(); err != nil {
		return 0, err
	}
	err = job.askLedger(job.startCtx, func(ctx context.Context) (err error) {
		if job.Taken() {
			attempt, err = ledger.Claim(ctx, job.hold, job.slots.Count())
		} else {
			attempt, err = ledger.TakeAndClaim(ctx, job.ticket, job.incarnation, job.Token(), job.slots.Count())
		}
		return err
	})
	if err == nil {
		job.taken.Store(true)
	}
	return attempt, err
}
