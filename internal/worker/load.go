//go:build linux

package worker

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/warmpool"
	"github.com/sandq/sandq/internal/worker/health"
	"github.com/sandq/sandq/internal/worker/slots"
)

// loadReporter describes the worker's load and health for heartbeats. It is for one goroutine.
type loadReporter struct {
	cfg     *Config
	pool    *warmpool.Pool[runner.Sandbox]
	slots   *slots.Scheduler
	health  *health.Monitor
	jobsRun *atomic.Int64
	pace    pace
}

// report takes the number of jobs outside sessions that the worker holds.
func (l *loadReporter) report(jobs int) queue.WorkerReport {
	pool, busy := l.pool.Stats(), l.slots.Busy()
	report := queue.WorkerReport{
		BusySlots: busy,
		Pool:      api.Pool{Ready: pool.Ready, Leased: pool.Leased, Preparing: pool.Starting + pool.Resetting, Hits: pool.Hits, Misses: pool.Misses},
		Pace:      l.pace.note(time.Now(), max(busy, min(jobs, l.cfg.Slots)), l.jobsRun.Load()),
	}
	if fault := l.health.Fault(); fault != nil {
		report.Fault = strings.ToValidUTF8(fault.Error(), "")
	}
	return report
}

func (l *loadReporter) lowDisk() bool { return diskBelow(l.cfg.Dir, l.cfg.MinFreeDiskMB) }
