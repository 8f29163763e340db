//go:build linux

package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner/hostids"
)

var v2Controllers = []string{"memory", "cpu", "pids"}

// limiterV2 makes a new cgroup for each job, because version 2 cannot reset its counters.
type limiterV2 struct {
	dir string
	fds []int
}

func newLimiterV2(sandboxDir string) (*limiterV2, error) {
	// To start a process in a cgroup, the guest must be able to write cgroup.procs
	// there and in the nearest cgroup that holds both it and the guest.
	return &limiterV2{dir: filepath.Join(sandboxDir, wire.JobCgroup)}, errors.Join(
		writeSetting(sandboxDir+"/cgroup.subtree_control", "+"+strings.Join(v2Controllers, " +")),
		os.Chown(sandboxDir+"/cgroup.procs", hostids.Root, hostids.Root))
}

func (l *limiterV2) Renew() (replaced bool, err error) { return true, l.recreate() }

func (l *limiterV2) recreate() error {
	l.Close()
	if err := ignoreMissing(os.Remove(l.dir)); err != nil {
		return err
	}
	if err := os.Mkdir(l.dir, 0o755); err != nil {
		return err
	}
	fd, err := unix.Open(l.dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	l.fds = []int{fd}
	return errors.Join(
		os.Chown(l.dir+"/cgroup.procs", hostids.Root, hostids.Root),
		ignoreMissing(writeSetting(l.dir+"/memory.swap.max", 0)))
}

func (l *limiterV2) Apply(limits api.Limits) error {
	return errors.Join(
		writeSetting(l.dir+"/memory.max", limits.MemoryMB<<20),
		writeSetting(l.dir+"/cpu.max", fmt.Sprint(QuotaMicros(limits.CPUs), PeriodMicros)),
		writeSetting(l.dir+"/pids.max", limits.PIDs))
}

func (l *limiterV2) Descriptors() []int { return l.fds }

func (l *limiterV2) CPUTime() (time.Duration, error) { return cpuTime(true, l.dir) }

func (l *limiterV2) Memory() (MemoryUsage, error) {
	peak, peakErr := readCounter(l.dir+"/memory.peak", "")
	kills, killsErr := readCounter(l.dir+"/memory.events", "oom_kill")
	hits, hitsErr := readCounter(l.dir+"/memory.events", "oom")
	return MemoryUsage{Peak: peak, Killed: kills > 0, AtLimit: hits > 0},
		errors.Join(ignoreMissing(peakErr), killsErr, hitsErr)
}

func (l *limiterV2) Close() {
	wire.CloseAll(l.fds...)
	l.fds = nil
}
