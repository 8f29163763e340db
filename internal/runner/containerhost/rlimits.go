//go:build linux

package containerhost

import (
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

const unlimited = unix.RLIM_INFINITY

// rlimit is one resource limit of a sandbox's processes.
type rlimit struct {
	name       string
	resource   int
	soft, hard uint64
}

// usualRlimits returns the limits of a Docker container under systemd. It names
// every one, so that none depends on how containerd was started.
func usualRlimits() []rlimit {
	files := min(1<<20, kernelSetting("fs/nr_open", 1<<20))
	signals := kernelSetting("kernel/threads-max", 1<<17) / 2 // the kernel's own default
	return []rlimit{
		{"RLIMIT_AS", unix.RLIMIT_AS, unlimited, unlimited},
		{"RLIMIT_CORE", unix.RLIMIT_CORE, 0, unlimited},
		{"RLIMIT_CPU", unix.RLIMIT_CPU, unlimited, unlimited},
		{"RLIMIT_DATA", unix.RLIMIT_DATA, unlimited, unlimited},
		{"RLIMIT_FSIZE", unix.RLIMIT_FSIZE, unlimited, unlimited},
		{"RLIMIT_LOCKS", unix.RLIMIT_LOCKS, unlimited, unlimited},
		{"RLIMIT_MEMLOCK", unix.RLIMIT_MEMLOCK, 8 << 20, 8 << 20},
		{"RLIMIT_MSGQUEUE", unix.RLIMIT_MSGQUEUE, 819200, 819200},
		{"RLIMIT_NICE", unix.RLIMIT_NICE, 0, 0},
		{"RLIMIT_NOFILE", unix.RLIMIT_NOFILE, min(files, 1<<16), files}, // some programs close every descriptor up to the soft limit
		{"RLIMIT_NPROC", unix.RLIMIT_NPROC, unlimited, unlimited},
		{"RLIMIT_RSS", unix.RLIMIT_RSS, unlimited, unlimited},
		{"RLIMIT_RTPRIO", unix.RLIMIT_RTPRIO, 0, 0},
		{"RLIMIT_RTTIME", unix.RLIMIT_RTTIME, unlimited, unlimited},
		{"RLIMIT_SIGPENDING", unix.RLIMIT_SIGPENDING, signals, signals},
		{"RLIMIT_STACK", unix.RLIMIT_STACK, 8 << 20, unlimited},
	}
}

// rlimitsUnder returns the usual limits, as far as a process of root can give them to
// its children. Without CAP_SYS_RESOURCE, it cannot go above its own hard limits.
func rlimitsUnder(pid int) []rlimit {
	limits := usualRlimits()
	if mayRaiseLimits(pid) {
		return limits
	}
	for i := range limits {
		limit := &limits[i]
		var own unix.Rlimit
		if unix.Prlimit(pid, limit.resource, nil, &own) == nil {
			limit.soft, limit.hard = min(limit.soft, own.Max), min(limit.hard, own.Max)
		}
	}
	return limits
}

func mayRaiseLimits(pid int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(pid)}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0
}

// setRlimits gives a sandbox's guest the limits that containerd's process can grant. The guest
// sets them itself. They are also in the spec, for a runtime that has to raise a hard one.
func setRlimits(guest *specs.Process, containerdPID int, inSpec bool) {
	limits := wire.Rlimits{}
	for _, limit := range rlimitsUnder(containerdPID) {
		limits[limit.resource] = syscall.Rlimit{Cur: limit.soft, Max: limit.hard}
		if inSpec {
			guest.Rlimits = append(guest.Rlimits, specs.POSIXRlimit{Type: limit.name, Soft: limit.soft, Hard: limit.hard})
		}
	}
	guest.Env = append(guest.Env, limits.Variable())
}

// listenerPID returns the process that listens on a socket. If this process cannot
// see that one, it returns 0, which the kernel takes for the caller.
func listenerPID(socket string) int {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return 0
	}
	defer func() { _ = unix.Close(fd) }()
	if unix.Connect(fd, &unix.SockaddrUnix{Name: socket}) != nil {
		return 0
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0
	}
	return int(peer.Pid)
}

// kernelSetting returns a number in /proc/sys, or usual if it cannot be read.
func kernelSetting(name string, usual uint64) uint64 {
	text, _ := os.ReadFile("/proc/sys/" + name)
	value, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return usual
	}
	return value
}
