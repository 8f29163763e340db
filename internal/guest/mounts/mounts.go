//go:build linux

// Package mounts has the mounts that both kinds of guest make to confine a job.
package mounts

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

const (
	// Inert are the flags of a file system from which nothing runs, and that has no devices.
	Inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	// CgroupDir is where runtimes look for their limits, to size heaps and thread pools.
	CgroupDir = "/sys/fs/cgroup"
	// NewRoot is where a new root is put together.
	NewRoot = wire.Home + "/root"
)

// Mount has the arguments of one call of mount(2).
type Mount struct {
	Source, Target, Type string
	Flags                uintptr
	Options              string
}

// All makes the mounts, with their targets below root.
func All(root string, mounts []Mount) error {
	for _, m := range mounts {
		if err := unix.Mount(m.Source, root+m.Target, m.Type, m.Flags, m.Options); err != nil {
			return fmt.Errorf("mount %s on the cell's %s: %w", m.Source, m.Target, err)
		}
	}
	return nil
}

// ProcGuards returns the mounts that hide or protect the parts of /proc that Docker also guards, as far
// as this kernel has them. They are for All with the same root.
func ProcGuards(root string) (guards []Mount) {
	hiddenFiles := existing("/proc/kcore", "/proc/keys", "/proc/interrupts", "/proc/latency_stats",
		"/proc/timer_list", "/proc/timer_stats", "/proc/sched_debug", "/proc/sysrq-trigger")
	for _, name := range hiddenFiles {
		guards = append(guards, Mount{Source: root + "/dev/null", Target: name, Flags: unix.MS_BIND})
	}
	for _, name := range existing("/proc/acpi", "/proc/asound", "/proc/scsi") {
		guards = append(guards, Mount{Source: "tmpfs", Target: name, Type: "tmpfs", Flags: Inert | unix.MS_RDONLY})
	}
	// The cell's init may share the guest's memory, and some of its settings with that.
	for _, name := range existing("/proc/1", "/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys") {
		guards = append(guards,
			Mount{Source: root + name, Target: name, Flags: unix.MS_BIND},
			Mount{Target: name, Flags: Inert | unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY})
	}
	return guards
}

func existing(names ...string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return !Exists(name) })
}

// Exists reports whether there is anything at a path.
func Exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

// SmallTmpfs mounts an empty file system with room for a few small files.
func SmallTmpfs(dir string) error {
	if err := unix.Mount("tmpfs", dir, "tmpfs", Inert, "mode=755,size=64k"); err != nil {
		return fmt.Errorf("mount %s: %w", dir, err)
	}
	return nil
}

// MakeReadOnly protects a SmallTmpfs that has been filled.
func MakeReadOnly(dir string) error {
	return unix.Mount("", dir, "", Inert|unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
}
