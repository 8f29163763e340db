//go:build linux

package machine

import (
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

// shortages are a session's counters of what it has lacked.
type shortages struct {
	// kills counts the processes that the kernel killed for memory, and that no run's cgroup had.
	kills int64
	// For a plain container, overLimit counts what watchMemory has killed, and forks what the host has refused.
	overLimit, forks int64
}

// blame decides whether a lack of memory or processes during one job of a
// session is that job's doing, another job's, or the host's. It needs a close.
type blame struct {
	session *Session
	began   time.Time
	before  shortages
	// oom is nil with the runtime process, which has no cgroups.
	oom oomWatch
}

func (s *Session) newBlame() (b blame, err error) {
	b = blame{session: s, began: time.Now(), before: s.groups.shortages()}
	if s.file.Runtime != api.RuntimeProcess {
		b.oom, err = watchOOM(s.cgroups.unified, s.cgroups.dir("memory"))
	}
	return b, err
}

func (b blame) close() {
	if b.oom != nil {
		b.oom.close()
	}
}

// memory says whether the session has lost a process that may be any job's,
// and whether it has met its own limit.
func (b blame) memory(after shortages) (killed, atLimit bool) {
	return after.kills > b.before.kills, after.overLimit > b.before.overLimit || b.oom != nil && b.oom.limitHit()
}

// settle makes a job that failed out_of_memory if one of its own processes was killed for memory.
func (b blame) settle(outcome runner.Outcome, memoryKills int64) (runner.Outcome, error) {
	if outcome.Status != api.StatusFailed && !b.session.passing {
		return outcome, nil
	}
	killed, atLimit := b.memory(b.session.groups.shortages())
	switch {
	case !killed && memoryKills == 0:
	case atLimit:
		outcome.Status = api.StatusOutOfMemory
	default:
		return runner.Outcome{}, errHostOutOfMemory
	}
	return outcome, nil
}

// crushed returns the verdict on a job whose plain container has failed, if that met a
// limit of its own during the job, which is then to blame.
func (b blame) crushed() (_ runner.Outcome, ok bool) {
	s := b.session
	if s.file.Runtime == "" || s.file.Runtime == api.RuntimeProcess {
		return runner.Outcome{}, false
	}
	outcome := runner.Outcome{ExitCode: 128 + killSignal, Signal: killSignal, Wall: time.Since(b.began)}
	after := s.groups.shortages()
	if killed, atLimit := b.memory(after); killed && atLimit || after.overLimit > b.before.overLimit {
		outcome.Status, outcome.PeakMemory = api.StatusOutOfMemory, s.file.MemoryCeiling
		return outcome, true
	}
	outcome.Status = api.StatusFailed
	return outcome, after.forks > b.before.forks
}
