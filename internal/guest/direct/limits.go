//go:build linux

package direct

import (
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/sandq/sandq/internal/guest/mounts"
	"github.com/sandq/sandq/internal/guest/wire"
)

// showLimits writes the files in which runtimes read their limits, in the layouts of both versions of
// cgroups. The container's real cgroup also holds its runtime, so it has other limits than the job.
func showLimits(limits *wire.ShownLimits, gVisor bool) error {
	values := map[string]any{
		"memory.max": limits.MemoryBytes,
		"cpu.max":    fmt.Sprint(limits.QuotaMicros, limits.PeriodMicros),
		"pids.max":   limits.PIDs,

		"memory/memory.limit_in_bytes": limits.MemoryBytes,
		"cpu/cpu.cfs_quota_us":         limits.QuotaMicros,
		"cpu/cpu.cfs_period_us":        limits.PeriodMicros,
		"pids/pids.max":                limits.PIDs,
	}
	top := mounts.CgroupDir
	if !mounts.Exists(top) { // as under gVisor
		top = path.Dir(top)
	}
	if err := mounts.SmallTmpfs(top); err != nil {
		return err
	}
	for name, value := range values {
		name = path.Join(mounts.CgroupDir, name)
		if err := errors.Join(os.MkdirAll(path.Dir(name), 0o755), os.WriteFile(name, fmt.Appendln(nil, value), 0o444)); err != nil {
			return err
		}
	}
	// gVisor cannot remount, and has no later job to protect.
	if err := mounts.MakeReadOnly(top); err != nil && !gVisor {
		return err
	}
	return nil
}
