//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/runner/machine"
)

// holdings is what a stack's worker takes of its machine, with its containerd and its sandboxes.
type holdings struct {
	memoryKB, diskKB                          float64
	descriptors, mounts, cgroups, loopDevices float64
	// redisKB is not the worker's.
	redisKB float64
}

func (s *stack) settledHoldings(ctx context.Context) (h holdings, _ error) {
	if !retry.Sleep(ctx, settling) {
		return h, ctx.Err()
	}
	workers, err := s.Workers(ctx)
	if err != nil || len(workers) != 1 {
		return h, errors.Join(err, fmt.Errorf("found %d workers instead of one", len(workers)))
	}
	p := s.processes()
	h.memoryKB = 1000 * pss(slices.Concat([]int{s.worker.PID()}, p.containerd, p.shims, p.cells))
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.worker.PID()))
	if err != nil {
		return h, err
	}
	h.descriptors = float64(len(open))

	namespace := machine.Namespace(workers[0].ID, s.path("worker/runner"))
	for line := range strings.Lines(readText("/proc/self/mounts")) {
		if point := strings.Fields(line)[1]; strings.HasPrefix(point, s.dir+"/") || strings.Contains(point, "/"+namespace+"/") {
			h.mounts++
		}
	}
	for _, hierarchy := range []string{"/sys/fs/cgroup/", "/sys/fs/cgroup/*/"} {
		found, _ := filepath.Glob(hierarchy + namespace + ".*") // the pattern is valid
		h.cgroups += float64(len(found))
	}
	loops, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, path := range loops {
		if strings.HasPrefix(readText(path), s.dir+"/") {
			h.loopDevices++
		}
	}
	h.diskKB = diskKB(s.path("worker")) + diskKB(s.path("containerd/root"))
	redisBytes, err := s.redisInfo(ctx, "used_memory")
	h.redisKB = redisBytes / 1000
	return h, err
}

// diskKB returns the room that a folder takes on its own file system. It counts nothing for a file that has just gone.
func diskKB(dir string) (kb float64) {
	var top syscall.Stat_t
	_ = syscall.Stat(dir, &top)
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		exists := syscall.Lstat(path, &stat) == nil
		if exists && stat.Dev == top.Dev {
			kb += float64(stat.Blocks) * 512 / 1000
		} else if exists && entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	return kb
}
