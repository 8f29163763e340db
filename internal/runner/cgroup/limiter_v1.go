//go:build linux

package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
)

var v1Controllers = []string{"memory", "cpu", "cpuacct", "pids"}

// maxCarriedBytes bounds the cache that earlier jobs leave charged to a reused
// cgroup, and so the error in a job's peak.
const maxCarriedBytes = 4 << 20

// limiterV1 reuses its cgroups, because making four of them for each job is slow.
type limiterV1 struct {
	sandbox string
	// open has the tasks file of each controller, and then those of the gauges.
	open                  []int
	usage, peak, oom, cpu gauge
	oomWatch              OOMWatch
	applied               api.Limits
	oomKills              int64
}

func newLimiterV1(sandbox string) (*limiterV1, error) {
	l := &limiterV1{sandbox: sandbox}
	return l, l.create()
}

func (l *limiterV1) path(controller, file string) string {
	return filepath.Join(cgroupRoot, controller, l.sandbox, wire.JobCgroup, file)
}

func (l *limiterV1) create() error {
	l.Close()
	l.applied = api.Limits{}
	for _, controller := range v1Controllers {
		if err := os.MkdirAll(l.path(controller, ""), 0o755); err != nil {
			return err
		}
		fd, err := unix.Open(l.path(controller, "tasks"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		l.open = append(l.open, fd)
	}
	l.usage.path, l.peak.path = l.path("memory", "memory.usage_in_bytes"), l.path("memory", "memory.max_usage_in_bytes")
	l.oom.path, l.cpu.path = l.path("memory", "memory.oom_control"), l.path("cpuacct", "cpuacct.usage")
	for g, mode := range map[*gauge]int{&l.usage: unix.O_RDONLY, &l.peak: unix.O_RDWR, &l.oom: unix.O_RDONLY, &l.cpu: unix.O_RDWR} {
		fd, err := unix.Open(g.path, mode|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		g.fd = fd
		l.open = append(l.open, fd)
	}
	var err error
	l.oomWatch, err = watchOOM(false, l.path("memory", ""))
	if err != nil {
		return err
	}
	return writeSetting(l.path("memory", "memory.swappiness"), 0)
}

func (l *limiterV1) Renew() (replaced bool, err error) {
	carried, err := l.usage.read("")
	if err != nil {
		return false, err
	}
	replaced = carried > maxCarriedBytes
	if replaced {
		if err := os.Remove(l.path("memory", "")); err != nil {
			return false, err
		}
		if err := l.create(); err != nil {
			return false, err
		}
	}
	l.oomWatch.LimitHit() // discards the previous job's events
	l.oomKills, err = l.oom.read("oom_kill")
	return replaced, errors.Join(err, l.peak.zero(), l.cpu.zero())
}

func (l *limiterV1) Apply(limits api.Limits) (err error) {
	if limits.MemoryMB != l.applied.MemoryMB {
		// The limit with swap may never be below the one without.
		withSwap := l.path("memory", "memory.memsw.limit_in_bytes")
		err = errors.Join(
			ignoreMissing(writeSetting(withSwap, -1)),
			writeSetting(l.path("memory", "memory.limit_in_bytes"), limits.MemoryMB<<20),
			ignoreMissing(writeSetting(withSwap, limits.MemoryMB<<20)))
	}
	if limits.CPUs != l.applied.CPUs {
		err = errors.Join(err,
			writeSetting(l.path("cpu", "cpu.cfs_period_us"), PeriodMicros),
			writeSetting(l.path("cpu", "cpu.cfs_quota_us"), QuotaMicros(limits.CPUs)))
	}
	if limits.PIDs != l.applied.PIDs {
		err = errors.Join(err, writeSetting(l.path("pids", "pids.max"), limits.PIDs))
	}
	l.applied = limits
	return err
}

func (l *limiterV1) Descriptors() []int { return l.open[:len(v1Controllers)] }

func (l *limiterV1) CPUTime() (time.Duration, error) {
	nanos, err := l.cpu.read("")
	return time.Duration(nanos), err
}

func (l *limiterV1) Memory() (MemoryUsage, error) {
	peak, peakErr := l.peak.read("")
	kills, killsErr := l.oom.read("oom_kill")
	killed := kills > l.oomKills
	return MemoryUsage{Peak: peak, Killed: killed, AtLimit: killed && l.oomWatch.LimitHit()}, errors.Join(peakErr, killsErr)
}

func (l *limiterV1) Close() {
	if l.oomWatch != nil {
		l.oomWatch.Close()
		l.oomWatch = nil
	}
	wire.CloseAll(l.open...)
	l.open, l.usage.fd, l.peak.fd, l.oom.fd, l.cpu.fd = nil, -1, -1, -1, -1
}
