//go:build linux

package direct

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/proctag"
	"github.com/sandq/sandq/internal/guest/session"
	"github.com/sandq/sandq/internal/guest/wire"
)

// allRuns stands for every job's processes, in place of a run.
const allRuns = ""

// processes measures, kills and freezes the processes of runs, as a worker otherwise does through
// cgroups. It is used only within session.Session.WithRuns, so no run ends meanwhile, which would hide
// its CPU time or free its id. It ignores the errors of signals, which mean that a process has gone.
type processes struct {
	env  environment
	tag  proctag.Tag
	proc proctag.Proc
	// frozen has the processes that freeze has stopped.
	frozen map[int]bool
}

// serve does one pass of an operation over the processes of a run, or of allRuns.
func (p *processes) serve(op wire.ProcessOp, id string, runs map[string]*session.Run) (wire.Reply, error) {
	run := cmp.Or(runs[id], new(session.Run))
	if op == wire.Measure {
		usage, err := p.measure(id, run)
		return wire.Reply{Usage: usage}, err
	}
	killEverything := op == wire.KillAll && id == allRuns
	if killEverything {
		p.env.killAll()
	}
	spared := 0
	if op == wire.KillChildren || op == wire.Disown {
		spared = run.PID
	}
	members, err := p.living(id, spared)
	if err != nil {
		return wire.Reply{}, err
	}
	done := true
	switch op {
	case wire.KillAll, wire.KillChildren:
		p.kill(id, members, spared)
		done = len(members) == 0
	case wire.KillLargest:
		done = p.killLargest(members, runs)
	case wire.Disown:
		for _, member := range members {
			_ = p.tag.Apply(member.PID)
		}
	case wire.Freeze:
		done = p.freeze(members)
	case wire.Thaw:
		p.thaw(members)
	}
	if killEverything {
		done = p.env.empty()
	}
	return wire.Reply{Done: done}, nil
}

// members returns the processes of a run, or of allRuns. Given the run's first process, it adds the
// strays: those that have changed their tag, as "ulimit -m" does, and are below it or in its session.
func (p *processes) members(id string, first int) ([]proctag.Process, error) {
	if childless() { // which spares most jobs a look at every process of the machine
		return nil, nil
	}
	all, err := p.proc.List()
	if err != nil {
		return nil, fmt.Errorf("list processes: %w", err)
	}
	belowFirst := map[int]bool{}
	for _, descendant := range proctag.Descendants(first, all) {
		belowFirst[descendant.PID] = true
	}
	runTag := p.tag.Run(id)
	var members []proctag.Process
	for _, process := range proctag.Descendants(os.Getpid(), all) {
		stray := first != 0 && process.Tag.Sandbox() != p.tag && (process.Session == first || belowFirst[process.PID])
		tagged := id == allRuns || process.Tag == runTag
		if stray || tagged && !p.env.isHelper(process.PID) {
			members = append(members, process)
		}
	}
	return members, nil
}

// living returns the members that have not ended, but for the process spared. It leaves out the strays,
// which cannot be disowned and so might be an earlier job's.
func (p *processes) living(id string, spared int) ([]proctag.Process, error) {
	members, err := p.members(id, 0)
	return slices.DeleteFunc(members, func(member proctag.Process) bool { return member.Ended || member.PID == spared }), err
}

func (p *processes) measure(id string, run *session.Run) (*wire.Usage, error) {
	members, err := p.members(id, run.PID)
	if err != nil {
		return nil, err
	}
	cpu, memory := run.FinalCPU, int64(0)
	for _, member := range members {
		cpu += member.CPU
		memory += member.RSSBytes
	}
	if id == allRuns {
		cpu = totalCPU(members)
	}
	// An orphan that has ended takes its time with it, so the sum can fall.
	run.Reported.CPU = max(run.Reported.CPU, cpu)
	run.Reported.Memory = memory
	return new(run.Reported), nil
}

// totalCPU grows whenever any process has run, however briefly, because a worker takes a total that stands
// still to mean that no file has changed. It includes the processes that the guest has waited for.
func totalCPU(members []proctag.Process) time.Duration {
	var ended unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &ended) // fails only for a bad address
	total := time.Duration(ended.Utime.Nano() + ended.Stime.Nano())
	for _, member := range members {
		total += member.ExactCPU()
	}
	return total
}

// kill first stops the members, and any that they fork meanwhile. Each one that is killed while others
// run would only make room for their next fork.
func (p *processes) kill(id string, members []proctag.Process, spared int) {
	const rounds = 20
	var stopped []int
	seen := map[int]bool{}
	for round := 0; round < rounds && len(members) > 0; round++ {
		for _, member := range members {
			seen[member.PID] = true
			stopped = append(stopped, member.PID)
			_ = unix.Kill(member.PID, unix.SIGSTOP)
		}
		members, _ = p.living(id, spared) // the next call hears of an error
		members = slices.DeleteFunc(members, func(member proctag.Process) bool { return seen[member.PID] })
	}
	for _, pid := range stopped {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
}

// killLargest reports whether there was a process to kill, and notes which run has lost it.
func (p *processes) killLargest(members []proctag.Process, runs map[string]*session.Run) bool {
	if len(members) == 0 {
		return false
	}
	victim := slices.MaxFunc(members, func(a, b proctag.Process) int { return cmp.Compare(a.RSSBytes, b.RSSBytes) })
	if unix.Kill(victim.PID, unix.SIGKILL) != nil {
		return false
	}
	stray := victim.Tag.Sandbox() != p.tag
	for id, run := range runs {
		if victim.Tag == p.tag.Run(id) || stray && run.PID != 0 && victim.Session == run.PID {
			run.Reported.MemoryKills++
		}
	}
	return true
}

// freeze reports whether each member has stopped, or had been told to before. One that is in vfork, or
// waits for a disk, stops only when it wakes.
func (p *processes) freeze(members []proctag.Process) (done bool) {
	done = true
	for _, member := range members {
		if member.Stopped {
			continue
		}
		done = done && p.frozen[member.PID]
		p.frozen[member.PID] = true
		_ = unix.Kill(member.PID, unix.SIGSTOP)
	}
	return done
}

// thaw leaves stopped the processes that a job has stopped. Children come before their parents, so that
// a shell does not find its command stopped, and put it in the background.
func (p *processes) thaw(members []proctag.Process) {
	for _, member := range slices.Backward(members) {
		if p.frozen[member.PID] {
			_ = unix.Kill(member.PID, unix.SIGCONT)
		}
	}
	clear(p.frozen)
}

func childless() bool {
	return errors.Is(unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD)
}
