package api

import (
	"cmp"
	"math"
	"time"
)

// Limits bound what one job may use. A zero field means "not set".
type Limits struct {
	TimeoutS    float64 `json:"timeout_s,omitzero" doc:"Wall time in seconds, from the start of the process."`
	CPUTimeS    float64 `json:"cpu_time_s,omitzero" doc:"CPU seconds, summed over all processes."`
	CPUs        float64 `json:"cpus,omitzero" doc:"CPUs usable at once."`
	MemoryMB    int64   `json:"memory_mb,omitzero" doc:"Memory in MiB, summed over all processes."`
	DiskMB      int64   `json:"disk_mb,omitzero" doc:"Size in MiB of the file system that takes all writes."`
	PIDs        int64   `json:"pids,omitzero" doc:"Processes and threads alive at once."`
	OutputBytes int64   `json:"output_bytes,omitzero" doc:"Bytes kept of each of stdout and stderr."`
	StackMB     int64   `json:"stack_mb,omitzero" doc:"Size in MiB to which the main thread's stack may grow. Only the part in use counts as memory."`
}

// DefaultStackMB is as large as the stack that contest judges give.
const DefaultStackMB = 1024

// Stack returns StackMB, or DefaultStackMB if that is not set.
func (l Limits) Stack() int64 { return cmp.Or(l.StackMB, DefaultStackMB) }

// limit is one field of Limits with the range that any template must respect.
type limit struct {
	name     string
	value    float64
	min, max float64
}

func (l Limits) fields() [8]limit {
	return [...]limit{
		{"timeout_s", l.TimeoutS, 0.001, maxSeconds},
		{"cpu_time_s", l.CPUTimeS, 0.001, maxSeconds},
		{"cpus", l.CPUs, 0.1, 1024},
		{"memory_mb", float64(l.MemoryMB), 8, 1 << 24},
		{"disk_mb", float64(l.DiskMB), 8, 1 << 22},
		{"pids", float64(l.PIDs), 1, 1 << 22},
		{"output_bytes", float64(l.OutputBytes), 1, 1 << 30},
		{"stack_mb", float64(l.StackMB), 1, 1 << 16},
	}
}

// Validate checks that each limit that is set lies in its possible range.
func (l Limits) Validate() *Error {
	for _, f := range l.fields() {
		switch field := "limits." + f.name; {
		case f.value == 0:
		case f.value < f.min || math.IsNaN(f.value):
			return Invalid(field, "is %s, below the least possible value, %s", number(f.value), number(f.min)).
				Suggest("Raise it, or leave it out to take the template's default.")
		case f.value > f.max:
			return Exceeded(field, f.max, "is %s, above the greatest possible value, %s", number(f.value), number(f.max))
		}
	}
	return nil
}

// Within checks l against ceilings. A ceiling that is not set allows any value.
func (l Limits) Within(ceilings Limits) *Error {
	tops := ceilings.fields()
	for i, f := range l.fields() {
		if top := tops[i].value; top != 0 && f.value > top {
			return Exceeded("limits."+f.name, top, "is %s, above the template's ceiling of %s", number(f.value), number(top)).
				Suggest("Ask for %s or less, or have the operator raise the template's max_limits.", number(top))
		}
	}
	return nil
}

// Or returns l with each limit that is not set taken from defaults.
func (l Limits) Or(defaults Limits) Limits {
	return l.Combine(defaults, func(own, fallback float64) float64 {
		if own != 0 {
			return own
		}
		return fallback
	})
}

// Combine returns the limits that result from applying pick to each pair of fields.
func (l Limits) Combine(other Limits, pick func(a, b float64) float64) Limits {
	whole := func(a, b int64) int64 { return int64(pick(float64(a), float64(b))) }
	return Limits{
		TimeoutS:    pick(l.TimeoutS, other.TimeoutS),
		CPUTimeS:    pick(l.CPUTimeS, other.CPUTimeS),
		CPUs:        pick(l.CPUs, other.CPUs),
		MemoryMB:    whole(l.MemoryMB, other.MemoryMB),
		DiskMB:      whole(l.DiskMB, other.DiskMB),
		PIDs:        whole(l.PIDs, other.PIDs),
		OutputBytes: whole(l.OutputBytes, other.OutputBytes),
		StackMB:     whole(l.StackMB, other.StackMB),
	}
}

// Seconds converts a field in seconds, which may be fractional, to a duration.
func Seconds(s float64) time.Duration {
	return time.Duration(s * float64(time.Second))
}
