//go:build linux

package guest

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// start is stagedJob.start for a plain guest. It runs on the cell thread.
func (p *plainCell) start(job *stagedJob, run string, spec *wire.Start, stdio []int) (int, error) {
	if p.ended() {
		return 0, errCellKilled
	}
	argv, env := slices.Clone(spec.Process.Argv), job.user.withHome(spec.Process.Env)
	searchPath, _ := lookupEnv(env, "PATH")
	program, found := job.find(argv[0], searchPath)
	if !found && spec.Process.Fallback != "" {
		argv[0] = spec.Process.Fallback
		program, found = job.find(argv[0], searchPath)
	}
	if !found {
		return 0, &cannotRun{argv[0], "command not found in PATH", notFound}
	}
	s := p.forker
	pid, err := s.start(func(int) {
		s.add("brand the process", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_RSS, share(s, *p.brand.Run(run).Limit()))
		s.add("limit the stack", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_STACK, share(s, *stackLimit(spec.Process.StackBytes)))
		s.add("close /proc", unix.SYS_CLOSE, uintptr(p.proc)) // see closeFrom
		s.add("start a session", unix.SYS_SETSID)
		for target, fd := range stdio[:stdioCount] {
			s.add("attach a stream", unix.SYS_DUP3, uintptr(fd), uintptr(target))
		}
		if job.terminal {
			s.add("take the terminal", unix.SYS_IOCTL, 0, unix.TIOCSCTTY)
		}
		s.add(chdirCall, unix.SYS_CHDIR, s.text(job.cwd))
		if p.contained() {
			p.confine(s, job.user, spec.PIDs)
		}
		restoreSignals(s)
		s.add(execCall, unix.SYS_EXECVE, s.text(program), s.texts(argv), s.texts(env))
	})
	select {
	case p.born <- struct{}{}:
	default:
	}
	switch failed, ok := errors.AsType[*callError](err); {
	case ok && failed.name == chdirCall:
		return 0, &cannotRun{argv[0], fmt.Sprintf("cannot enter %.200q: %v", job.cwd, failed.errno), notExecutable}
	case ok && failed.name == execCall && failed.errno == unix.ENOENT:
		return 0, &cannotRun{argv[0], failed.errno.Error(), notFound}
	case ok && failed.name == execCall:
		return 0, &cannotRun{argv[0], failed.errno.Error(), notExecutable}
	}
	return pid, err
}

// confine adds the calls that take the guest's privileges, and bound the tasks of the job's user.
func (p *plainCell) confine(s *forker, u user, pids int64) {
	if guest, _ := p.proc.Find(os.Getpid()); u.uid == 0 { // the guest, the spawner and the init count as root's
		pids += int64(guest.Threads) + 2
	}
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NPROC, &limit) // fails only for a bad address
	most := min(uint64(pids), limit.Max)
	s.add("limit processes", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NPROC, share(s, unix.Rlimit{Cur: most, Max: most}))
	for _, capability := range wire.GuestCapabilities {
		s.add("drop a capability", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
	}
	uid, gid := uintptr(u.uid), uintptr(u.gid)
	s.add("set groups", unix.SYS_SETGROUPS, uintptr(len(u.groups)), share(s, u.groups...))
	s.add("set the group", unix.SYS_SETRESGID, gid, gid, gid)
	s.add("set the user", unix.SYS_SETRESUID, uid, uid, uid)
	s.add("forbid new privileges", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	// The filter is older than the spawner, which so has it at the same address.
	s.add("filter system calls", unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, ref(new(script), jobFilter))
}

// restoreSignals undoes Go's handlers, and whatever the guest was started with.
func restoreSignals(s *forker) {
	const lastSignal = 64
	usual := share(s, sigaction{})
	for signal := unix.Signal(1); signal <= lastSignal; signal++ {
		if signal != unix.SIGKILL && signal != unix.SIGSTOP {
			s.add("restore a signal", unix.SYS_RT_SIGACTION, uintptr(signal), usual, 0, sigsetBytes)
		}
	}
	s.add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, share(s, uint64(0)), 0, sigsetBytes)
}
