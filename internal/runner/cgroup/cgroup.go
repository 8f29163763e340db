//go:build linux

// Package cgroup enforces and measures limits through either version of cgroups.
//
// A sandbox's cgroup has two children, one for its guest and one for its jobs, so that a job's limits
// and usage never include the guest or the cell's init.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

const cgroupRoot = "/sys/fs/cgroup"

// PeriodMicros is the period in which a cgroup may use its quota of CPU time.
const PeriodMicros = 100_000

// QuotaMicros returns the quota that stands for a number of CPUs.
func QuotaMicros(cpus float64) int64 { return int64(cpus * PeriodMicros) }

// Hierarchy is this machine's cgroup mounts.
type Hierarchy struct {
	unified bool
	roots   []string
}

// Find returns this machine's hierarchy. Its error says what is missing.
func Find() (Hierarchy, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(cgroupRoot, &stat); err != nil {
		return Hierarchy{}, fmt.Errorf("find cgroups at %s: %w", cgroupRoot, err)
	}
	h := Hierarchy{unified: stat.Type == unix.CGROUP2_SUPER_MAGIC}
	needed, present := v1Controllers, []string(nil)
	if h.unified {
		listed, _ := os.ReadFile(cgroupRoot + "/cgroup.controllers")
		needed, present, h.roots = v2Controllers, strings.Fields(string(listed)), []string{cgroupRoot}
	} else {
		entries, _ := os.ReadDir(cgroupRoot)
		for _, entry := range entries {
			present = append(present, entry.Name())
			if entry.IsDir() {
				h.roots = append(h.roots, filepath.Join(cgroupRoot, entry.Name()))
			}
		}
	}
	for _, controller := range needed {
		if !slices.Contains(present, controller) {
			return h, fmt.Errorf("the %s cgroup controller is missing, so limits cannot be enforced: enable it in the kernel", controller)
		}
	}
	return h, nil
}

// Unified reports whether the machine has version 2 of cgroups.
func (h Hierarchy) Unified() bool { return h.unified }

// GuestMounts returns the mounts that show a sandbox's own cgroups to its guest, which shows the job's to each cell.
func (h Hierarchy) GuestMounts(sandbox string) (mounts []specs.Mount) {
	controllers := []string{""}
	if !h.unified {
		controllers = wire.ShownControllers
	}
	for _, controller := range controllers {
		if _, err := os.Stat(filepath.Join(cgroupRoot, controller)); err == nil {
			mounts = append(mounts, specs.Mount{
				Source: filepath.Join(cgroupRoot, controller, sandbox), Destination: filepath.Join(wire.CgroupDir, controller),
				Type: "bind", Options: []string{"bind", "rprivate", "ro", "nosuid", "nodev", "noexec"},
			})
		}
	}
	return mounts
}

// Names lists the top-level cgroups.
func (h Hierarchy) Names() (names []string) {
	for _, root := range h.roots {
		entries, _ := os.ReadDir(root)
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	return names
}

// Remove deletes a sandbox's cgroups. It kills what is still in them, which is
// the case when containerd has lost track of the sandbox.
func (h Hierarchy) Remove(ctx context.Context, sandbox string) error {
	for _, root := range h.roots {
		if err := removeCgroup(ctx, filepath.Join(root, sandbox)); err != nil {
			return err
		}
	}
	return nil
}

func removeCgroup(ctx context.Context, dir string) error {
	for _, child := range subgroups(dir) {
		if err := removeCgroup(ctx, filepath.Join(dir, child)); err != nil {
			return err
		}
	}
	err := unix.Rmdir(dir)
	for errors.Is(err, unix.EBUSY) && ctx.Err() == nil {
		for _, pid := range members(dir) {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
		time.Sleep(5 * time.Millisecond)
		err = unix.Rmdir(dir)
	}
	if ignoreMissing(err) != nil {
		return fmt.Errorf("remove cgroup %s: %w", dir, err)
	}
	return nil
}
