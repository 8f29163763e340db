//go:build linux && !sandq_noclaim

package worker

import "context"

// claim returns the attempt's number. The job may start only if the error is nil.
func (j *job) claim() (attempt int, err error) {
	if err := j.starting.Err(); err != nil {
		return 0, err
	}
	err = j.insist(j.starting, func(ctx context.Context) (err error) {
		attempt, err = j.ledger.Claim(ctx, j.hold)
		return err
	})
	return attempt, err
}
