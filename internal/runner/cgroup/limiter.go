//go:build linux

package cgroup

import (
	"path/filepath"
	"runtime"
	"time"

	"github.com/sandq/sandq/api"
)

// Limiter is the cgroup that a sandbox gives to one job after another, in either version of cgroups.
type Limiter interface {
	// Renew makes it ready for the next job, with its counters at zero. It reports whether it has
	// replaced the cgroup that holds the memory limit.
	Renew() (replaced bool, err error)
	// Apply sets the limits of memory, CPUs and processes.
	Apply(api.Limits) error
	// Descriptors returns what the guest needs to start a process in the cgroup.
	Descriptors() []int
	// CPUTime returns what the job has used since Renew.
	CPUTime() (time.Duration, error)
	// Memory returns what the job has used since Renew.
	Memory() (MemoryUsage, error)
	// Close closes its descriptors, and leaves the cgroup in place.
	Close()
}

// MemoryUsage is what a job did with memory.
type MemoryUsage struct {
	// Peak is 0 where the kernel keeps none.
	Peak int64
	// Killed says that a process was killed for memory, and AtLimit that the job had reached its own
	// limit. The first alone means that the host ran out.
	Killed, AtLimit bool
}

// NewLimiter makes the job cgroup of a sandbox. Even with an error, the result needs a Close.
func (h Hierarchy) NewLimiter(sandbox string) (Limiter, error) {
	if h.unified {
		return newLimiterV2(filepath.Join(cgroupRoot, sandbox))
	}
	return newLimiterV1(sandbox)
}

// Unthrottled returns the CPU limit for a job with cpus that is being killed. Most kernels apply the
// limit to dying processes too, so a large job could otherwise take too long to end.
func Unthrottled(cpus float64) float64 { return max(cpus, float64(runtime.NumCPU())) }
