//go:build linux && sandq_noclaim

package worker

import "github.com/sandq/sandq/internal/queue"

const claimCanTake = false

// claim breaks the at-most-once promise on purpose. The chaos test builds this
// worker to show that its checker notices.
func (j *job) claim(*queue.Ticket) (int, error) { return 1, nil }
