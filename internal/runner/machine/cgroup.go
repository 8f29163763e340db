//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
)

// A sandbox's cgroup has two children, so that a job's limits and usage never
// include the guest or the cell's init.
const (
	cgroupRoot  = "/sys/fs/cgroup"
	guestCgroup = wire.GuestCgroup
	jobCgroup   = wire.JobCgroup

	cpuPeriodMicros = 100_000
)

// limiter is the cgroup of a sandbox's jobs, in either version of cgroups.
type limiter interface {
	// renew makes it ready for the next job, with its counters at zero. It says
	// whether it has replaced the cgroup that holds the memory limit.
	renew() (replaced bool, err error)
	apply(api.Limits) error
	// descriptors are what the guest needs to start a process in it.
	descriptors() []int
	cpuTime() (time.Duration, error)
	memory() (memoryUsage, error)
	close()
}

type memoryUsage struct {
	// peak is 0 where the kernel keeps none.
	peak int64
	// killed says that a process was killed for memory, and atLimit that the
	// job had reached its own limit. The first alone means that the host ran out.
	killed, atLimit bool
}

// hierarchy is this machine's cgroup mounts.
type hierarchy struct {
	unified bool
	roots   []string
}

func findHierarchy() (hierarchy, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(cgroupRoot, &stat); err != nil {
		return hierarchy{}, fmt.Errorf("find cgroups at %s: %w", cgroupRoot, err)
	}
	h := hierarchy{unified: stat.Type == unix.CGROUP2_SUPER_MAGIC}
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

func (h hierarchy) newLimiter(sandbox string) (limiter, error) {
	if h.unified {
		return newLimiterV2(filepath.Join(cgroupRoot, sandbox))
	}
	return newLimiterV1(sandbox)
}

// guestMounts show a sandbox's own cgroups to its guest, which shows the job's to each cell.
func (h hierarchy) guestMounts(sandbox string) (mounts []specs.Mount) {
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

// names lists the top-level cgroups.
func (h hierarchy) names() (names []string) {
	for _, root := range h.roots {
		entries, _ := os.ReadDir(root)
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	return names
}

// remove deletes a sandbox's cgroups. It kills what is still in them, which is
// the case when containerd has lost track of the sandbox.
func (h hierarchy) remove(ctx context.Context, sandbox string) error {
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
	if unlessAbsent(err) != nil {
		return fmt.Errorf("remove cgroup %s: %w", dir, err)
	}
	return nil
}

func subgroups(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

func members(dir string) (pids []int) {
	listed, _ := os.ReadFile(dir + "/cgroup.procs")
	for member := range strings.FieldsSeq(string(listed)) {
		if pid, err := strconv.Atoi(member); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

func cpuTime(unified bool, dir string) (time.Duration, error) {
	if unified {
		micros, err := readCounter(dir+"/cpu.stat", "usage_usec")
		return time.Duration(micros) * time.Microsecond, err
	}
	nanos, err := readCounter(dir+"/cpuacct.usage", "")
	return time.Duration(nanos), err
}

// The helpers below bypass package os, which would cost several more system
// calls for each of the files that every job touches.

func writeSetting(path string, value any) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, fmt.Append(nil, value))
		wire.CloseAll(fd)
	}
	if err != nil {
		return fmt.Errorf("write %v to %s: %w", value, path, err)
	}
	return nil
}

// readCounter reads a file of one number, or the number after key in a table.
func readCounter(path, key string) (int64, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", path, err)
	}
	defer wire.CloseAll(fd)
	return gauge{path, fd}.read(key)
}

// gauge is a file of counters that is kept open.
type gauge struct {
	path string
	fd   int
}

func (g gauge) read(key string) (int64, error) {
	var buf [2048]byte
	n, err := unix.Pread(g.fd, buf[:], 0)
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", g.path, err)
	}
	previous := ""
	for word := range strings.FieldsSeq(string(buf[:n])) {
		if previous == key {
			return strconv.ParseInt(word, 10, 64)
		}
		previous = word
	}
	return 0, fmt.Errorf("%s has no counter %q", g.path, key)
}

func (g gauge) zero() error {
	if _, err := unix.Pwrite(g.fd, []byte("0"), 0); err != nil {
		return fmt.Errorf("reset %s: %w", g.path, err)
	}
	return nil
}

// unlessAbsent forgives a setting that this kernel does not have.
func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
