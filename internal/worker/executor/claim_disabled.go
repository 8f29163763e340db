//go:build linux && sandq_noclaim

package executor

const claimCanTake = false

// claim breaks the at-most-once promise on purpose. The chaos test builds this
// worker to show that its checker notices.
func claim(Ledger, *Job) (int, error) { return 1, nil }
