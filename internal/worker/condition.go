//go:build linux

package worker

import (
	"maps"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// condition is what the next heartbeat says.
func (in *incarnation) condition() queue.Condition {
	pool := in.pool.Stats()
	report := queue.WorkerReport{
		BusySlots: in.capacity.busySlots(), Waits: in.waits(),
		Pool: api.Pool{Ready: pool.Ready, Leased: pool.Leased, Preparing: pool.Starting + pool.Resetting, Hits: pool.Hits, Misses: pool.Misses},
	}
	report.Pace = in.pace.note(time.Now(), max(report.BusySlots, min(int(in.rota.jobs.Load()), in.cfg.Slots)), in.metrics.ran.Load())
	fault := in.health.fault()
	if fault != nil {
		report.Fault = strings.ToValidUTF8(fault.Error(), "")
	}
	return queue.Condition{
		Draining: in.starting.Err() != nil, Rested: in.rota.rested() && in.sessions.Count() == 0,
		LowDisk: in.diskBelow(in.cfg.MinFreeDiskMB), SessionsFull: in.sessions.Full() || fault != nil, Report: report,
	}
}

// waits says what each job that has no share is waiting for.
func (in *incarnation) waits() map[string]api.WaitReason {
	in.mu.Lock()
	held := maps.Clone(in.held)
	in.mu.Unlock()
	waits := map[string]api.WaitReason{}
	for ref, j := range held {
		if j.seat.inLine() {
			waits[ref.String()] = api.WaitSlots
		} else if reason, waited := j.awaits.Load().(api.WaitReason); waited && !j.seat.hasShare() {
			waits[ref.String()] = reason
		}
	}
	return waits
}
