package tickets

import (
	"strings"
	"sync"
)

// receipts are asynq's notes that tasks are done. They go to Redis with the next
// dequeue, and so cost neither a round trip nor a write to disk of their own. If one
// is lost, its task comes back after its lease as a stale ticket. Sending them so takes 4% off
// the time of a brief job.
type receipts struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *receipts) add(queuePrefix, taskID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.text.WriteString(queuePrefix + " " + taskID + " ")
}

// take returns them as dequeue.lua reads them, and forgets them.
func (r *receipts) take() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.text.Reset()
	return r.text.String()
}
