//go:build linux

package guest

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

const (
	stdioCount     = 3
	gateFD, noGate = 3, -1
	execCall       = "exec"
	chdirCall      = "enter cwd"

	// The exit codes that shells use.
	notExecutable = 126
	notFound      = 127
)

// cannotRun is a command that is missing or that the kernel will not run.
type cannotRun struct {
	command string
	reason  string
	code    int
}

func (e *cannotRun) Error() string { return fmt.Sprintf("cannot run %.200q: %s", e.command, e.reason) }

// report makes it the program's own failure, as a shell does.
func (e *cannotRun) report(stderr int, started time.Time) *wire.Exit {
	_, _ = unix.Write(stderr, fmt.Appendf(nil, "sandq: %s\n", e))
	return &wire.Exit{Code: e.code, Wall: time.Since(started)}
}

// start starts the job's first process in the cell that this thread is in, once
// the gate has opened, unless that is noGate. It also returns when that was.
func (j *stagedJob) start(spec *wire.Run, fds []int, gate int) (pid int, started time.Time, err error) {
	argv, env := slices.Clone(spec.Argv), j.user.withHome(spec.Env)
	searchPath, _ := lookupEnv(env, "PATH")
	program, found := j.find(argv[0], searchPath)
	if !found && spec.Fallback != "" {
		argv[0] = spec.Fallback
		program, found = j.find(argv[0], searchPath)
	}
	if !found {
		return 0, started, &cannotRun{argv[0], "command not found in PATH", notFound}
	}

	var s script
	cgroup := s.joinCgroup(spec, fds[stdioCount:])
	s.limitStack(spec.StackBytes)
	j.confine(&s, fds[:stdioCount], gate)
	opened := new(unix.Timespec)
	if s.waits = gate != noGate; s.waits {
		s.add("wait at the gate", unix.SYS_READ, gateFD, ref(&s, new(uint64)), 8)
		s.add("close the gate", unix.SYS_CLOSE, gateFD)
	}
	s.add("read the clock", unix.SYS_CLOCK_GETTIME, unix.CLOCK_MONOTONIC, ref(&s, opened))
	s.add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, ref(&s, new(uint64)), 0, sigsetBytes)
	s.add(execCall, unix.SYS_EXECVE, s.text(program), s.texts(argv), s.texts(env))

	pid, err = s.start(cgroup)
	started = time.Now().Add(-since(opened))
	switch failed, ok := errors.AsType[*callError](err); {
	case ok && failed.name == chdirCall: // an earlier program has removed it
		return 0, started, &cannotRun{argv[0], fmt.Sprintf("cannot enter %.200q: %v", j.cwd, failed.errno), notExecutable}
	case ok && failed.name == execCall && failed.errno == unix.ENOENT:
		return 0, started, &cannotRun{argv[0], failed.errno.Error(), notFound}
	case ok && failed.name == execCall:
		return 0, started, &cannotRun{argv[0], failed.errno.Error(), notExecutable}
	}
	return pid, started, err
}

// joinCgroup adds the calls that put the process in the job's cgroup and hide that
// cgroup's path. It returns the unified cgroup, in which the process must be forked.
func (s *script) joinCgroup(spec *wire.Run, fds []int) (unified int) {
	join := func(fds []int) {
		for _, tasks := range fds {
			s.add("join the cgroup", unix.SYS_WRITE, uintptr(tasks), s.text("0"), 1)
		}
	}
	unified = noCgroup
	var nested []int
	if last := len(fds) - 1; spec.Unified {
		unified, fds = fds[0], nil
	} else if spec.Nested {
		fds, nested = fds[:last], fds[last:]
	}
	join(fds)
	s.add("hide the cgroup's path", unix.SYS_UNSHARE, unix.CLONE_NEWCGROUP)
	join(nested)
	return unified
}

// since returns 0 for a time that was not set, as where a child has its own memory.
func since(then *unix.Timespec) time.Duration {
	var now unix.Timespec
	if then.Nano() == 0 || unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) != nil {
		return 0
	}
	return time.Duration(now.Nano() - then.Nano())
}

// confine adds the calls that turn a fork of the guest into an unprivileged
// process. Exec then derives its capabilities from the reduced bounding set.
func (j *stagedJob) confine(s *script, stdio []int, gate int) {
	s.add("restore timers", unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, usualTimerSlack)
	s.add("start a session", unix.SYS_SETSID)
	for target, fd := range stdio {
		s.add("attach a stream", unix.SYS_DUP3, uintptr(fd), uintptr(target))
	}
	if j.terminal {
		s.add("take the terminal", unix.SYS_IOCTL, 0, unix.TIOCSCTTY)
	}
	if gate == noGate {
		s.closeFrom(stdioCount)
	} else {
		s.add("keep the gate", unix.SYS_DUP3, uintptr(gate), gateFD)
		s.closeFrom(gateFD + 1)
	}
	s.add(chdirCall, unix.SYS_CHDIR, s.text(j.cwd))
	for _, capability := range wire.GuestCapabilities {
		s.add("drop a capability", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
	}
	uid, gid := uintptr(j.user.uid), uintptr(j.user.gid)
	s.add("set groups", unix.SYS_SETGROUPS, uintptr(len(j.user.groups)), ref(s, &j.user.groups[0]))
	s.add("set the group", unix.SYS_SETRESGID, gid, gid, gid)
	// Until exec takes them, its capabilities keep the user's processes from inspecting it.
	s.add("keep capabilities", unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1)
	s.add("set the user", unix.SYS_SETRESUID, uid, uid, uid)
	s.add("forbid new privileges", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	s.add("filter system calls", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, ref(s, jobFilter))
}

// find resolves a command as a shell does. A file without a run bit is chosen
// only if there is no better one, so that exec reports why it cannot run.
func (j *stagedJob) find(command, searchPath string) (program string, found bool) {
	if strings.Contains(command, "/") {
		return command, true
	}
	for dir := range strings.SplitSeq(searchPath, ":") {
		if !path.IsAbs(dir) {
			dir = path.Join(j.cwd, dir)
		}
		candidate := path.Join(dir, command)
		var stat unix.Stat_t
		if unix.Stat(candidate, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if stat.Mode&0o111 != 0 {
			return candidate, true
		}
		if !found {
			program, found = candidate, true
		}
	}
	return program, found
}

func (u user) withHome(env []string) []string {
	if _, set := lookupEnv(env, "HOME"); set {
		return env
	}
	return append(env, "HOME="+u.home)
}

func lookupEnv(env []string, name string) (string, bool) {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value, true
		}
	}
	return "", false
}
