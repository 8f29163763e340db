//go:build linux

package guest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/herd"
	"github.com/sandq/sandq/internal/guest/wire"
)

// tend does for a plain guest's processes what a worker else does through cgroups.
func (s *session) tend(what wire.Tending, run string) (reply wire.Reply, err error) {
	// The lock keeps the guest from reaping, which would hide a process's CPU time or free its id.
	s.mu.Lock()
	defer s.mu.Unlock()
	if what == wire.KillAll && run == "" && !plain.ended() && plain.contained() {
		plain.dismissed.Store(true)
		_ = unix.Kill(plain.init, unix.SIGKILL) // no fork can outrun this
	}
	r, first := cmp.Or(s.runs[run], new(sharedRun)), 0
	if what == wire.Measure { // a stray cannot be disowned, so a kill might take an earlier job's
		first = r.pid
	}
	members, err := plain.members(run, first)
	if err != nil {
		return reply, fmt.Errorf("list processes: %w", err)
	}
	if what == wire.Measure {
		reply.Usage = &wire.Usage{CPU: r.cpu, MemoryKills: r.memoryKills}
		for _, member := range members {
			reply.Usage.CPU, reply.Usage.Memory = reply.Usage.CPU+member.CPU, reply.Usage.Memory+member.RSSBytes
		}
		// An orphan that has ended takes its time with it.
		r.mostCPU = max(r.mostCPU, reply.Usage.CPU)
		reply.Usage.CPU = r.mostCPU
		return reply, nil
	}
	spareFirst := what == wire.KillChildren || what == wire.Disown
	members = slices.DeleteFunc(members, func(p herd.Process) bool { return p.Ended || spareFirst && p.PID == r.pid })
	if what == wire.KillAll || what == wire.KillChildren {
		members = plain.corner(run, members, func(pid int) bool { return spareFirst && pid == r.pid })
	}
	if what == wire.KillLargest {
		return wire.Reply{Done: s.killLargest(members)}, nil
	}
	reply.Done = plain.tend(what, members)
	if what == wire.KillAll && run == "" { // a listing can miss a process that keeps forking
		_, found := plain.proc.Find(plain.init)
		reply.Done = !found && (plain.contained() || childless())
	}
	return reply, nil
}

// killLargest is called with the lock, and notes which run has lost the process.
func (s *session) killLargest(members []herd.Process) bool {
	if len(members) == 0 {
		return false
	}
	victim := slices.MaxFunc(members, func(a, b herd.Process) int { return cmp.Compare(a.RSSBytes, b.RSSBytes) })
	if unix.Kill(victim.PID, unix.SIGKILL) != nil {
		return false
	}
	stray := victim.Brand.Sandbox() != plain.brand
	for id, r := range s.runs {
		if victim.Brand == plain.brand.Run(id) || stray && r.pid != 0 && victim.Session == r.pid {
			r.memoryKills++
		}
	}
	return true
}

// members returns the processes of a run, or of all. Given the run's first process, it adds the
// strays: those that have changed their brand, as "ulimit -m" does, and are below it or in its session.
func (p *plainCell) members(run string, first int) ([]herd.Process, error) {
	if childless() { // which spares most jobs a look at every process of the machine
		return nil, nil
	}
	all, err := p.proc.List()
	brand, below := p.brand.Run(run), map[int]bool{}
	for _, descendant := range herd.Below(first, all) {
		below[descendant.PID] = true
	}
	return slices.DeleteFunc(herd.Below(os.Getpid(), all), func(member herd.Process) bool {
		if first != 0 && member.Brand.Sandbox() != p.brand && (member.Session == first || below[member.PID]) {
			return false
		}
		return p.contained() && (member.PID == p.init || member.PID == p.forker.spawner.pid) || run != "" && member.Brand != brand
	}), err
}

// corner stops the members, and any that they fork meanwhile, and returns them all. Each
// one that is killed while others run would only make room for their next fork.
func (p *plainCell) corner(run string, members []herd.Process, spare func(pid int) bool) (stopped []herd.Process) {
	const rounds = 20
	seen := map[int]bool{}
	for round := 0; round < rounds && len(members) > 0; round++ {
		for _, member := range members {
			seen[member.PID], stopped = true, append(stopped, member)
			_ = unix.Kill(member.PID, unix.SIGSTOP) // fails only if it has gone
		}
		members, _ = p.members(run, 0) // the next call hears of an error
		members = slices.DeleteFunc(members, func(m herd.Process) bool { return m.Ended || seen[m.PID] || spare(m.PID) })
	}
	return stopped
}

func childless() bool {
	return errors.Is(unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD)
}

// tend ignores errors, which mean that a process has gone.
func (p *plainCell) tend(what wire.Tending, members []herd.Process) (done bool) {
	done = true
	for _, member := range members {
		switch {
		case what == wire.KillAll || what == wire.KillChildren:
			done, _ = false, unix.Kill(member.PID, unix.SIGKILL)
		case what == wire.Disown:
			_ = p.brand.Put(member.PID)
		case what == wire.Freeze && !member.Stopped:
			// One that is in vfork, or waits for a disk, stops only when it wakes.
			done, p.frozen[member.PID] = done && p.frozen[member.PID], true
			_ = unix.Kill(member.PID, unix.SIGSTOP)
		case what == wire.Thaw && p.frozen[member.PID]: // those that a job has stopped stay so
			_ = unix.Kill(member.PID, unix.SIGCONT)
		}
	}
	if what == wire.Thaw {
		clear(p.frozen)
	}
	return done
}
