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

// marginBytes covers how much sessions can grow between two measurements.
const marginBytes = 256 << 20

// divide tells the scheduler what sessions use, and returns how many bytes they may use.
// Jobs seldom use their whole limits, so if those limits leave too little, it goes by the jobs' measured memory.
func (m sharedMemory) divide(sessionBytes int64) (left int64) {
	promisedMB := m.slots.SetSessionMemory(sessionBytes >> 20)
	if sessionBytes == 0 { // the caller then uses the result only to time its next measurement
		return max((m.totalMB-promisedMB)<<20, marginBytes)
	}
	if left = (m.totalMB - promisedMB) << 20; left >= sessionBytes+marginBytes {
		return left
	}
	left = m.totalMB << 20
	for _, id := range m.pool.IDs() {
		left -= m.machine.JobMemoryBytes(id)
	}
	return left
}
