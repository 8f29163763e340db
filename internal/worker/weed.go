//go:build linux

package worker

import (
	"maps"
	"slices"

	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
)

// weed lets go of the jobs that wait here in vain. It does not touch one that has started.
func (in *incarnation) weed() {
	for retry.Sleep(in.serving, queue.HeartbeatInterval) {
		in.mu.Lock()
		waiting := maps.Clone(in.held)
		in.mu.Unlock()
		maps.DeleteFunc(waiting, func(_ queue.Ref, j *job) bool { return j.seat.hasShare() })
		if len(waiting) == 0 {
			continue
		}
		// A job that was canceled or has expired would keep others waiting.
		records, _ := in.ledger.GetAll(in.serving, slices.Collect(maps.Keys(waiting))) // heartbeats report an outage
		for _, record := range records {
			if record.Status().Final() {
				waiting[record.Ref].abandon()
			}
		}
		// Another worker may still be able to download what a job needs.
		for _, j := range waiting {
			if !in.store.Connected() && !j.seat.inLine() && !j.seat.bound {
				j.abandon()
			}
		}
	}
}
