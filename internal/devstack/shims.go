//go:build linux

package devstack

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/api"
)

// sweepShims ends the shims of this stopped daemon that serve no sandbox, and
// returns how many sandboxes are left. A containerd that is killed while it
// creates a task leaves such a shim, and no later one ever stops it.
func (c Containerd) sweepShims() (sandboxes int) {
	tasks := filepath.Join(c.stateDir(), "io.containerd.runtime.v2.task")
	bundles, _ := filepath.Glob(filepath.Join(tasks, "*", "*"))
	for _, bundle := range bundles {
		// The root of a sandbox is a mount point, which cannot be removed.
		if err := os.Remove(filepath.Join(bundle, "rootfs")); err != nil && !errors.Is(err, fs.ErrNotExist) || os.RemoveAll(bundle) != nil {
			sandboxes++
		}
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			c.endIfIdleShim(pid, tasks)
		}
	}
	return sandboxes
}

func (c Containerd) endIfIdleShim(pid int, tasks string) {
	// The handle comes first, so that it cannot be of a later process with this id.
	process, err := os.FindProcess(pid)
	if err != nil {
		return
	}
	defer func() { _ = process.Release() }()
	cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	argv := strings.Split(string(cmdline), "\x00")
	flag := func(name string) string {
		if at := slices.Index(argv[:len(argv)-1], name); at >= 0 {
			return argv[at+1]
		}
		return ""
	}
	if filepath.Base(argv[0]) != "containerd-shim-runc-v2" || flag("-address") != c.Socket() || !api.ValidID(flag("-namespace")) || !api.ValidID(flag("-id")) {
		return
	}
	task := filepath.Join(flag("-namespace"), flag("-id"))
	if _, err := os.Stat(filepath.Join(tasks, task)); errors.Is(err, fs.ErrNotExist) && process.Kill() == nil {
		// Its socket, and runc's state of the container that never started.
		_ = os.Remove(fmt.Sprintf("/run/containerd/s/%x", sha256.Sum256([]byte(filepath.Join(c.Socket(), task)))))
		_ = os.RemoveAll(filepath.Join("/run/containerd/runc", task))
	}
}
