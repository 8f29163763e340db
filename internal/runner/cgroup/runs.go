//go:build linux

package cgroup

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner/hostids"
)

// Runs are the cgroups below a session's job cgroup, one for each run. They set no limits. They say
// which processes belong to a run, and count their CPU time and their deaths for lack of memory.
type Runs struct {
	job  Job
	cpus float64
}

// Runs returns the cgroups below this one, whose limit of CPUs is cpus.
func (j Job) Runs(cpus float64) Runs { return Runs{job: j, cpus: cpus} }

func (r Runs) dir(controller, run string) string { return filepath.Join(r.job.dir(controller), run) }

// dirs returns a run's cgroup in each hierarchy that has one.
func (r Runs) dirs(run string) []string {
	if r.job.unified {
		return []string{r.dir("", run)}
	}
	return []string{r.dir("memory", run), r.dir("cpuacct", run)}
}

func (r Runs) members(run string) []int { return members(r.dir("cpuacct", run)) }

func (r Runs) create(run string) error {
	for _, dir := range r.dirs(run) {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	if r.job.unified {
		return writeSetting(r.job.dir("")+"/cgroup.subtree_control", "+memory")
	}
	// Runtimes read the limit of their own cgroup. With a page more, the session's is always met first.
	limit, err := readCounter(r.job.dir("memory")+"/memory.limit_in_bytes", "")
	if err != nil {
		return err
	}
	return writeSetting(r.dir("memory", run)+"/memory.limit_in_bytes", limit+int64(os.Getpagesize()))
}

// Open makes a run's cgroup, and returns what the guest needs to start a process in it.
func (r Runs) Open(run string) (fds []int, err error) {
	if err := r.create(run); err != nil {
		return nil, err
	}
	if r.job.unified {
		dir := r.dir("", run)
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = os.Chown(dir+"/cgroup.procs", hostids.Root, hostids.Root)
		}
		return []int{fd}, err
	}
	// The run's cgroups come after the session's, because cpu and cpuacct may be one hierarchy.
	// The very last is the one that wire.Run.Nested is about.
	dirs := []string{r.job.dir("memory"), r.job.dir("cpu"), r.job.dir("pids"), r.job.dir("freezer"), r.dir("cpuacct", run), r.dir("memory", run)}
	for _, dir := range dirs {
		fd, err := unix.Open(dir+"/tasks", unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			wire.CloseAll(fds...)
			return nil, fmt.Errorf("open cgroup %s: %w", dir, err)
		}
		fds = append(fds, fd)
	}
	return fds, nil
}

// List returns the runs that have a cgroup.
func (r Runs) List() []string { return subgroups(r.job.dir("cpuacct")) }

// Forget removes a run's cgroup, and reports false if that still has processes.
func (r Runs) Forget(run string) bool {
	for _, dir := range r.dirs(run) {
		if ignoreMissing(unix.Rmdir(dir)) != nil {
			return false
		}
	}
	return true
}

// CPUTime returns what a run's processes have used.
func (r Runs) CPUTime(run string) (time.Duration, error) {
	return cpuTime(r.job.unified, r.dir("cpuacct", run))
}

// MemoryKills counts a run's processes that were killed for memory.
func (r Runs) MemoryKills(run string) int64 { return memoryKills(r.job.unified, r.dir("memory", run)) }

// Kill ends a run's processes, and waits until they are gone. Only an interpreter's first process can
// be spared.
func (r Runs) Kill(ctx context.Context, run string, spareFirst bool) error {
	const roundsBeforeUnthrottle = 50
	for round := 1; ; round++ {
		victims := r.members(run)
		if spareFirst {
			victims = slices.DeleteFunc(victims, startedByGuest)
		}
		if len(victims) == 0 {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%d processes would not end: %w", len(victims), context.Cause(ctx))
		}
		if round%roundsBeforeUnthrottle == 0 {
			_ = r.job.SetQuota(Unthrottled(r.cpus))
		}
		if round == roundsBeforeUnthrottle {
			defer func() { _ = r.job.SetQuota(r.cpus) }()
		}
		r.killAll(victims)
		time.Sleep(2 * time.Millisecond)
	}
}

// Largest returns the process that has the most memory, and its run. The pid is 0 if there is none.
func (r Runs) Largest() (run string, pid int) {
	most := 0
	for _, name := range r.List() {
		for _, member := range r.members(name) {
			size := statusField(member, "VmRSS")
			if len(size) == 0 { // it is ending
				continue
			}
			if kilobytes, _ := strconv.Atoi(size[0]); kilobytes > most {
				run, pid, most = name, member, kilobytes
			}
		}
	}
	return run, pid
}

// KillProcess kills one process, even in a session that is frozen.
func (r Runs) KillProcess(pid int) { r.killAll([]int{pid}) }

func (r Runs) killAll(pids []int) {
	for _, pid := range pids {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
	// Version 1 delivers no signal to a frozen process, so the victims must leave the freezer.
	if !r.job.unified && r.job.Frozen() {
		for _, pid := range pids {
			_ = writeSetting(filepath.Dir(r.job.dir("freezer"))+"/cgroup.procs", pid)
		}
	}
}

// Disown moves the children that a job has left in an interpreter's cgroup to a new run, which it
// returns. It returns "" if there are none. A child that it misses merely counts as the next job's.
func (r Runs) Disown(interpreter string) (run string) {
	const rounds = 10 // the children may be forking
	for round := range rounds {
		pids := r.members(interpreter)
		if len(pids) <= 1 {
			break
		}
		if round == 0 {
			run = api.NewID()
			_ = r.create(run)
		}
		for _, pid := range slices.DeleteFunc(pids, startedByGuest) {
			for _, dir := range r.dirs(run) {
				_ = writeSetting(dir+"/cgroup.procs", pid)
			}
		}
	}
	return run
}

// startedByGuest tells an interpreter from its children. Only the interpreter has the guest as its
// parent, whose PID namespace is one below this process's.
func startedByGuest(pid int) bool {
	parent, _ := strconv.Atoi(strings.Join(statusField(pid, "PPid"), ""))
	return len(statusField(parent, "NSpid")) == len(statusField(os.Getpid(), "NSpid"))+1
}

// statusField returns the words of one line in /proc/PID/status.
func statusField(pid int, key string) []string {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := strings.Cut(string(text), "\n"+key+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}
