//go:build linux

package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
)

// Job is the job cgroup of a sandbox, reached by its path. Unlike a Limiter it holds nothing open, so
// it suits sessions, which outlive this process.
type Job struct {
	unified bool
	sandbox string
}

// Job returns the job cgroup of a sandbox, which need not exist.
func (h Hierarchy) Job(sandbox string) Job { return Job{unified: h.unified, sandbox: sandbox} }

// dir returns the cgroup's folder in the hierarchy that has a controller.
func (j Job) dir(controller string) string {
	if j.unified {
		controller = ""
	}
	return filepath.Join(cgroupRoot, controller, j.sandbox, wire.JobCgroup)
}

// SetLimits sets the limits of memory, CPUs and processes, and keeps the cgroup out of swap.
func (j Job) SetLimits(limits api.Limits) error {
	dir := j.dir("memory")
	if j.unified {
		limiter := limiterV2{dir: dir}
		return errors.Join(limiter.Apply(limits), ignoreMissing(writeSetting(dir+"/memory.swap.max", 0)))
	}
	limiter := limiterV1{sandbox: j.sandbox}
	return errors.Join(limiter.Apply(limits), writeSetting(dir+"/memory.swappiness", 0))
}

// SetQuota sets the limit of CPUs alone.
func (j Job) SetQuota(cpus float64) error {
	if j.unified {
		return writeSetting(j.dir("cpu")+"/cpu.max", fmt.Sprint(QuotaMicros(cpus), PeriodMicros))
	}
	return writeSetting(j.dir("cpu")+"/cpu.cfs_quota_us", QuotaMicros(cpus))
}

// SetWeight sets the weight of the whole sandbox against other cgroups, whose usual weight is 1.
func (j Job) SetWeight(weight float64) error {
	file, value := "cpu.shares", min(max(int(weight*1024), 2), 1<<18)
	if j.unified {
		file, value = "cpu.weight", min(max(int(weight*100), 1), 10000)
	}
	return writeSetting(filepath.Join(filepath.Dir(j.dir("cpu")), file), value)
}

// EnableFreezer prepares the cgroup for SetFrozen. Version 1 has a hierarchy of its own for that.
func (j Job) EnableFreezer() error {
	if j.unified {
		return nil
	}
	return os.Mkdir(j.dir("freezer"), 0o755)
}

// SetFrozen begins to stop the cgroup's processes, or lets them go on.
func (j Job) SetFrozen(frozen bool) error {
	flag, state := 0, "THAWED"
	if frozen {
		flag, state = 1, "FROZEN"
	}
	if j.unified {
		return writeSetting(j.dir("freezer")+"/cgroup.freeze", flag)
	}
	return writeSetting(j.dir("freezer")+"/freezer.state", state)
}

// Frozen reports whether every process has stopped.
func (j Job) Frozen() bool {
	if j.unified {
		frozen, _ := readCounter(j.dir("freezer")+"/cgroup.events", "frozen")
		return frozen == 1
	}
	state, _ := os.ReadFile(j.dir("freezer") + "/freezer.state")
	return string(state) == "FROZEN\n"
}

// CPUTime returns what the cgroup's processes have used.
func (j Job) CPUTime() (time.Duration, error) { return cpuTime(j.unified, j.dir("cpuacct")) }

// Memory returns the bytes in use that the kernel cannot take back.
func (j Job) Memory() (int64, error) {
	privateKey, sharedKey := "total_rss", "total_shmem"
	if j.unified {
		privateKey, sharedKey = "anon", "shmem"
	}
	private, privateErr := readCounter(j.dir("memory")+"/memory.stat", privateKey)
	shared, sharedErr := readCounter(j.dir("memory")+"/memory.stat", sharedKey)
	return private + shared, errors.Join(privateErr, sharedErr)
}

// MeterPeak notes the memory in use now. The function that it returns says how far the cgroup's peak
// is above that, or 0 if that is not known.
func (j Job) MeterPeak() (growth func() int64) {
	dir := j.dir("memory")
	currentFile, peakFile := dir+"/memory.current", dir+"/memory.peak"
	if !j.unified {
		currentFile, peakFile = dir+"/memory.usage_in_bytes", dir+"/memory.max_usage_in_bytes"
		_ = writeSetting(peakFile, 0) // otherwise the peak may be that of the container's start
	}
	before, _ := readCounter(currentFile, "")
	return func() int64 {
		peak, _ := readCounter(peakFile, "")
		return max(peak-before, 0)
	}
}

// MemoryKills counts the processes that the kernel killed for memory in the cgroup itself, and so not
// in the cgroup of any run.
func (j Job) MemoryKills() int64 { return memoryKills(j.unified, j.dir("memory")) }

// RefusedForks counts the forks that met the cgroup's limit of processes.
func (j Job) RefusedForks() int64 {
	refused, _ := readCounter(j.dir("pids")+"/pids.events", "max") // a cgroup that is gone has refused none
	return refused
}

// WatchOOM starts to watch whether the cgroup meets its own memory limit.
func (j Job) WatchOOM() (OOMWatch, error) { return watchOOM(j.unified, j.dir("memory")) }

func memoryKills(unified bool, dir string) int64 {
	file := "/memory.oom_control"
	if unified {
		file = "/memory.events.local"
	}
	kills, _ := readCounter(dir+file, "oom_kill") // a cgroup that does not exist has lost none
	return kills
}
