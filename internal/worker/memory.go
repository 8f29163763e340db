//go:build linux

package worker

import (
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
	"github.com/sandq/sandq/internal/warmpool"
	"github.com/sandq/sandq/internal/worker/slots"
)

// sharedMemory divides the worker's memory between its sessions and its other jobs.
type sharedMemory struct {
	totalMB int64
	slots   *slots.Scheduler
	pool    *warmpool.Pool[runner.Sandbox]
	machine *machine.Machine
}

// leftByJobs keeps what sessions use from new jobs, and returns what running jobs leave the sessions.
// Jobs seldom use their whole limits, so it measures them before it lets those limits cost a session anything.
func (m sharedMemory) leftByJobs(sessionBytes int64) int64 {
	const marginBytes = 256 << 20
	promisedMB := m.slots.SetSessionMemory(sessionBytes >> 20)
	left := (m.totalMB - promisedMB) << 20
	if sessionBytes == 0 || left >= sessionBytes+marginBytes {
		return max(left, marginBytes)
	}
	left = m.totalMB << 20
	for _, id := range m.pool.IDs() {
		left -= m.machine.JobMemoryBytes(id)
	}
	return left
}
