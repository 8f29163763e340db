//go:build linux

package worker

import (
	"maps"
	"slices"
	"sync"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/worker/executor"
)

// heldJobs has the jobs of an incarnation, from their tickets until it has let go of them.
type heldJobs struct {
	mu      sync.Mutex
	byToken map[string]*executor.Job
}

func newHeldJobs() *heldJobs { return &heldJobs{byToken: map[string]*executor.Job{}} }

func (h *heldJobs) add(job *executor.Job) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byToken[job.Token()] = job
}

func (h *heldJobs) remove(job *executor.Job) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.byToken, job.Token())
}

func (h *heldJobs) has(token string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byToken[token] != nil
}

func (h *heldJobs) all() []*executor.Job {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.byToken))
}

// taken returns those on which the ledger has noted this worker.
func (h *heldJobs) taken() []*executor.Job {
	return slices.DeleteFunc(h.all(), func(job *executor.Job) bool { return !job.Taken() })
}

// foreground returns all but the background jobs that have started.
func (h *heldJobs) foreground() []*executor.Job {
	return slices.DeleteFunc(h.all(), (*executor.Job).InBackground)
}

func (h *heldJobs) countOutsideSessions() int {
	return len(slices.DeleteFunc(h.all(), func(job *executor.Job) bool { return job.Slots().InSession() }))
}

func (h *heldJobs) cancel(refs []queue.Ref) {
	for _, job := range h.taken() {
		if slices.Contains(refs, job.Ref()) {
			job.Cancel()
		}
	}
}

// waits says what each job that has no slot is waiting for.
func (h *heldJobs) waits() map[string]api.WaitReason {
	waits := map[string]api.WaitReason{}
	for _, job := range h.taken() {
		if reason, known := job.WaitReason(); known {
			waits[job.Ref().String()] = reason
		}
	}
	return waits
}
