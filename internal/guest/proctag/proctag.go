//go:build linux

// Package proctag finds the processes of a sandbox, or of one run in it, where there
// are no cgroups. Each carries a tag, which fork, exec and setsid all keep: its
// soft limit on resident memory, which neither Linux nor gVisor enforces.
//
// A process can change its own tag, so nothing that isolates may rest on one.
package proctag

import (
	"crypto/sha256"
	"encoding/binary"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Tag has a hash of a sandbox's id, and below that one of a run's, or 0.
type Tag uint64

const (
	// hugeLimit makes the limit as good as none to a program that reads it.
	hugeLimit = 1 << 62
	runBits   = 22
	runMask   = 1<<runBits - 1
	tick      = 10 * time.Millisecond
)

func hash(id string) Tag {
	sum := sha256.Sum256([]byte(id))
	return Tag(binary.BigEndian.Uint64(sum[:]))
}

// ForSandbox returns the tag of a sandbox.
func ForSandbox(sandbox string) Tag { return (hugeLimit | hash(sandbox)%hugeLimit).Sandbox() }

// Run returns the tag of a run in t's sandbox.
func (t Tag) Run(id string) Tag { return t.Sandbox() | max(hash(id)&runMask, 1) }

// Sandbox returns the tag of the sandbox that t belongs to.
func (t Tag) Sandbox() Tag { return t &^ runMask }

// Limit returns the RLIMIT_RSS that carries the tag.
func (t Tag) Limit() *unix.Rlimit { return &unix.Rlimit{Cur: uint64(t), Max: unix.RLIM_INFINITY} }

// Apply tags a process, or with 0 this one.
func (t Tag) Apply(pid int) error { return unix.Prlimit(pid, unix.RLIMIT_RSS, t.Limit(), nil) }

// Process is what /proc says of one.
type Process struct {
	PID, Parent, Session, Threads int
	Tag                           Tag
	// CPU includes that of the children which it has waited for.
	CPU time.Duration
	// childrenCPU is their part of it.
	childrenCPU time.Duration
	RSSBytes    int64
	// Ended says that it has begun to exit, with all its threads.
	Stopped, Ended bool
}

// ExactCPU is CPU with the process's own part in nanoseconds, where /proc counts whole ticks.
func (p Process) ExactCPU() time.Duration {
	const schedulerClock = 2 // as in the ids that clock_getcpuclockid makes
	var own unix.Timespec
	if unix.ClockGettime(int32(^p.PID<<3|schedulerClock), &own) != nil {
		return p.CPU
	}
	return time.Duration(own.Nano()) + p.childrenCPU
}

// Proc is an open /proc.
type Proc int

// Open returns the /proc that is mounted now, whatever covers it later.
func Open() (Proc, error) {
	fd, err := unix.Open("/proc", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return Proc(fd), err
}

// Close closes it.
func (p Proc) Close() { _ = unix.Close(int(p)) }

// List returns every process.
func (p Proc) List() ([]Process, error) {
	fd, err := unix.Openat(int(p), ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), "/proc")
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	var all []Process
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			if process, found := p.Find(pid); found {
				all = append(all, process)
			}
		}
	}
	return all, err
}

// Find returns one process.
func (p Proc) Find(pid int) (_ Process, found bool) {
	fd, err := unix.Openat(int(p), strconv.Itoa(pid)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return Process{}, false
	}
	defer func() { _ = unix.Close(fd) }()
	var buf [1024]byte
	n, _ := unix.Read(fd, buf[:])
	return parse(pid, string(buf[:max(n, 0)]))
}

// parse reads a stat file, in which the program's name can hold anything.
func parse(pid int, stat string) (_ Process, ok bool) {
	// Fields by their numbers in proc(5).
	const state, parent, session, flags, firstTime, lastTime, threads, rss, rssLimit = 3, 4, 6, 9, 14, 17, 20, 24, 25
	const exiting = 0x4
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= rssLimit-state {
		return Process{}, false
	}
	number := func(field int) uint64 {
		n, _ := strconv.ParseUint(fields[field-state], 10, 64)
		return n
	}
	process := Process{
		PID: pid, Parent: int(number(parent)), Session: int(number(session)), Threads: int(number(threads)), Tag: Tag(number(rssLimit)),
		RSSBytes: int64(number(rss)) * int64(os.Getpagesize()), Stopped: strings.ContainsAny(fields[0], "Tt"),
	}
	process.Ended = process.Threads <= 1 && (strings.ContainsAny(fields[0], "ZX") || number(flags)&exiting != 0)
	for field := firstTime; field <= lastTime; field++ {
		process.CPU += time.Duration(number(field)) * tick
	}
	process.childrenCPU = time.Duration(number(lastTime-1)+number(lastTime)) * tick
	return process, true
}

// Descendants returns the descendants of a process.
func Descendants(ancestor int, all []Process) (found []Process) {
	children := map[int][]Process{}
	for _, process := range all {
		children[process.Parent] = append(children[process.Parent], process)
	}
	addChildren := func(pid int) {
		found = append(found, children[pid]...)
		delete(children, pid) // ids that were reused during the listing could make a ring
	}
	addChildren(ancestor)
	for i := 0; i < len(found); i++ {
		addChildren(found[i].PID)
	}
	return found
}
