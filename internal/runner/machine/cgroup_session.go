//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// sessionGroups are a session's cgroups. Its limits are those of the job cgroup,
// under which each run has a cgroup that only says which processes are its own,
// and counts their CPU time and their deaths for lack of memory.
type sessionGroups struct {
	unified bool
	sandbox string
	cpus    float64
}

// dir returns the job cgroup, or the cgroup of a run.
func (g sessionGroups) dir(controller string, run ...string) string {
	if g.unified {
		controller = ""
	}
	return filepath.Join(append([]string{cgroupRoot, controller, g.sandbox, jobCgroup}, run...)...)
}

func (g sessionGroups) runDir(run string) string { return g.dir("cpuacct", run) }

// runDirs returns a run's cgroup in each hierarchy that has one.
func (g sessionGroups) runDirs(run string) []string {
	if g.unified {
		return []string{g.runDir(run)}
	}
	return []string{g.dir("memory", run), g.runDir(run)}
}

func (g sessionGroups) create(run string) error {
	for _, dir := range g.runDirs(run) {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	if g.unified {
		return writeSetting(g.dir("")+"/cgroup.subtree_control", "+memory")
	}
	// Runtimes read the limit of their own cgroup. With a page more, the session's is always met first.
	limit, err := readCounter(g.dir("memory")+"/memory.limit_in_bytes", "")
	if err != nil {
		return err
	}
	return writeSetting(g.dir("memory", run)+"/memory.limit_in_bytes", limit+int64(os.Getpagesize()))
}

// open makes a run's cgroup, and returns what the guest needs to start a process in it.
func (g sessionGroups) open(run string) (fds []int, err error) {
	if err := g.create(run); err != nil {
		return nil, err
	}
	dir := g.runDir(run)
	if g.unified {
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = os.Chown(dir+"/cgroup.procs", hostRoot, hostRoot)
		}
		return []int{fd}, err
	}
	// The run's come after the session's, because cpu and cpuacct may be one hierarchy.
	// The very last is the one that wire.Run.Nested is about.
	for _, dir := range []string{g.dir("memory"), g.dir("cpu"), g.dir("pids"), g.dir("freezer"), dir, g.dir("memory", run)} {
		fd, err := unix.Open(dir+"/tasks", unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			wire.CloseAll(fds...)
			return nil, fmt.Errorf("open cgroup %s: %w", dir, err)
		}
		fds = append(fds, fd)
	}
	return fds, nil
}

// runs lists the runs that have a cgroup.
func (g sessionGroups) runs() []string { return subgroups(g.dir("cpuacct")) }

// sweep removes a run's cgroup, and reports false if it still has processes.
func (g sessionGroups) sweep(run string) bool {
	for _, dir := range g.runDirs(run) {
		if unlessAbsent(unix.Rmdir(dir)) != nil {
			return false
		}
	}
	return true
}

func (g sessionGroups) cpuTime(run string) (time.Duration, error) {
	return cpuTime(g.unified, g.runDir(run))
}

// kill ends a run's processes, and waits until they are gone. Only an interpreter's first can be spared.
func (g sessionGroups) kill(ctx context.Context, run string, spareFirst bool) error {
	const roundsBeforeUnthrottle = 50
	for round := 1; ; round++ {
		victims := slices.DeleteFunc(members(g.runDir(run)), func(pid int) bool { return spareFirst && !isChild(pid) })
		if len(victims) == 0 {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%d processes would not end: %w", len(victims), context.Cause(ctx))
		}
		if round%roundsBeforeUnthrottle == 0 { // see Sandbox.unthrottle
			_ = g.setQuota(max(g.cpus, float64(runtime.NumCPU())))
		}
		if round == roundsBeforeUnthrottle {
			defer func() { _ = g.setQuota(g.cpus) }()
		}
		for _, pid := range victims {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
		if !g.unified && g.frozen() { // version 1 delivers no signal to a frozen process
			for _, pid := range victims {
				_ = writeSetting(filepath.Dir(g.dir("freezer"))+"/cgroup.procs", pid)
			}
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func (g sessionGroups) setFrozen(frozen bool) error {
	if g.unified {
		return writeSetting(g.dir("")+"/cgroup.freeze", map[bool]int{true: 1}[frozen])
	}
	return writeSetting(g.dir("freezer")+"/freezer.state", map[bool]string{true: "FROZEN", false: "THAWED"}[frozen])
}

// frozen reports whether every process has stopped.
func (g sessionGroups) frozen() bool {
	if g.unified {
		frozen, _ := readCounter(g.dir("")+"/cgroup.events", "frozen")
		return frozen == 1
	}
	state, _ := os.ReadFile(g.dir("freezer") + "/freezer.state")
	return string(state) == "FROZEN\n"
}

// setBusy gives the sandbox the usual weight against others, or a tenth of it.
func (g sessionGroups) setBusy(busy bool) error {
	file, weight := "cpu.shares", 1024
	if g.unified {
		file, weight = "cpu.weight", 100
	}
	if !busy {
		weight /= 10
	}
	return writeSetting(filepath.Join(filepath.Dir(g.dir("cpu")), file), weight)
}

func (g sessionGroups) setQuota(cpus float64) error {
	if g.unified {
		return writeSetting(g.dir("")+"/cpu.max", fmt.Sprint(int64(cpus*cpuPeriodMicros), cpuPeriodMicros))
	}
	return writeSetting(g.dir("cpu")+"/cpu.cfs_quota_us", int64(cpus*cpuPeriodMicros))
}

// memoryKills counts a run's processes that were killed for memory. With an
// empty run it counts those that are in the job cgroup itself, and so in no run's.
func (g sessionGroups) memoryKills(run string) int64 {
	file := "/memory.oom_control"
	if g.unified {
		file = "/memory.events.local"
	}
	kills, _ := readCounter(g.dir("memory", run)+file, "oom_kill") // a run without a cgroup has lost none
	return kills
}

func (g sessionGroups) shortages() shortages { return shortages{kills: g.memoryKills("")} }

// memory returns the bytes in use that the kernel cannot take back.
func (g sessionGroups) memory() (int64, error) {
	privateKey, sharedKey := "total_rss", "total_shmem"
	if g.unified {
		privateKey, sharedKey = "anon", "shmem"
	}
	private, privateErr := readCounter(g.dir("memory")+"/memory.stat", privateKey)
	shared, sharedErr := readCounter(g.dir("memory")+"/memory.stat", sharedKey)
	return private + shared, errors.Join(privateErr, sharedErr)
}
