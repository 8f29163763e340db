//go:build linux

package slots

import (
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// slotMemoryMB is the least memory for which a worker offers a slot unasked.
const slotMemoryMB = 512

// MachineSize returns the default slots and memory of a worker in this process.
func MachineSize() (slots int, memoryMB int64) {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine)                                                                                // fails only for a bad address
	return size(os.DirFS("/"), int64(runtime.NumCPU()), int64(uint64(machine.Totalram)*uint64(machine.Unit))) //nolint:unconvert // its type differs by platform
}

// size lowers a machine's CPUs and memory to the limits of the process's cgroups and
// all their parents. A tenth of the memory is left for the worker and the system.
func size(root fs.FS, cpus, memory int64) (slots int, memoryMB int64) {
	for _, dir := range cgroupDirs(root, "cpu") {
		quota := numbers(root, dir+"/cpu.max", dir+"/cpu.cfs_quota_us", dir+"/cpu.cfs_period_us")
		if len(quota) == 2 {
			cpus = min(cpus, quota[0]/quota[1])
		}
	}
	for _, dir := range cgroupDirs(root, "memory") {
		memory = slices.Min(append(numbers(root, dir+"/memory.max", dir+"/memory.limit_in_bytes"), memory))
	}
	memoryMB = max(memory>>20*9/10, 1)
	return int(max(min(cpus, memoryMB/slotMemoryMB), 1)), memoryMB
}

// cgroupDirs returns the folders whose limits may bind the process, in either version
// of cgroups. In a container only some of them exist.
func cgroupDirs(root fs.FS, controller string) (dirs []string) {
	own, _ := fs.ReadFile(root, "proc/self/cgroup") // without it there is no limit to find
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && !slices.Contains(strings.Split(fields[1], ","), controller) {
			continue
		}
		mount := "sys/fs/cgroup"
		if fields[1] != "" {
			mount += "/" + controller
		}
		for dir := path.Clean("/" + fields[2]); dir != "/"; dir = path.Dir(dir) {
			dirs = append(dirs, mount+dir)
		}
		dirs = append(dirs, mount)
	}
	return dirs
}

// numbers returns those above 0 in the files that exist. So it skips "max" and -1, which are no limit.
func numbers(root fs.FS, files ...string) (found []int64) {
	for _, file := range files {
		text, _ := fs.ReadFile(root, file)
		for word := range strings.FieldsSeq(string(text)) {
			if n, err := strconv.ParseInt(word, 10, 64); err == nil && n > 0 {
				found = append(found, n)
			}
		}
	}
	return found
}
