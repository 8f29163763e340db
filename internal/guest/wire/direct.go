package wire

import "time"

// A direct guest makes no cells: all that it can see is its one cell, which is kept
// from the start. It takes Stage, File and Session calls. Its first argument is its
// mode, and its second the sandbox's id.
const (
	// ModeContained is PID 1 of a container that has a writable root.
	ModeContained = "contained"
	// ModeGVisor is the same, where any process may kill the init of its PID namespace.
	ModeGVisor = "gvisor"
	// ModeProcess is an ordinary process, which starts in the folder for its socket.
	ModeProcess = "process"
)

// ProcessOp is what a worker has a direct guest do in place of cgroups. It applies to
// the processes of the call's Run, or without one to all.
type ProcessOp string

// Each is one pass over the processes. Where that may miss some, the reply has
// Done once a pass finds nothing left to do.
const (
	// Measure is answered with Usage.
	Measure ProcessOp = "measure"
	KillAll ProcessOp = "kill"
	// KillChildren and Disown spare the run's first process. After Disown, the
	// others belong to no run.
	KillChildren ProcessOp = "kill_children"
	Disown       ProcessOp = "disown"
	// KillLargest has Done if there was one.
	KillLargest ProcessOp = "kill_largest"
	Freeze      ProcessOp = "freeze"
	Thaw        ProcessOp = "thaw"
)

// Usage is what some processes have used, and the memory that they hold now.
type Usage struct {
	CPU    time.Duration `json:"cpu"`
	Memory int64         `json:"memory"`
	// MemoryKills counts the run's processes that KillLargest has taken.
	MemoryKills int64 `json:"memory_kills,omitempty"`
}

// ShownLimits are what the programs of a direct guest read in /sys/fs/cgroup.
type ShownLimits struct {
	MemoryBytes int64 `json:"memory_bytes"`
	// The quota is the CPU time that they may use in each period.
	QuotaMicros  int64 `json:"quota_micros"`
	PeriodMicros int64 `json:"period_micros"`
	PIDs         int64 `json:"pids"`
}
