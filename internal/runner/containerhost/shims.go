//go:build linux

package containerhost

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// KillStrayShims kills the shims of this worker that belong to no session. Under a shared name, it
// kills only those of the sandboxes in listed, which is a result of List.
func (h *Host) KillStrayShims(listed map[string]bool) {
	h.killShims(func(id string) bool { return !h.dir.IsSession(id) && (listed[id] || !h.shared) })
}

// killShims kills the shims of this worker's sandboxes whose ids match. A shim
// stays for ever if containerd dies while it makes or deletes the shim's task.
func (h *Host) killShims(match func(id string) bool) {
	isOurs := func(dir string) bool {
		command, _ := os.ReadFile(dir + "/cmdline")
		args := strings.Split(string(command), "\x00")
		value := func(flag string) string {
			if i := slices.Index(args, flag); i > 0 && i+1 < len(args) {
				return args[i+1]
			}
			return ""
		}
		if value("-namespace") != h.namespace || !strings.HasPrefix(filepath.Base(args[0]), "containerd-shim") || !match(value("-id")) {
			return false
		}
		status, _ := os.ReadFile(dir + "/status")
		return bytes.Contains(status, []byte("\nUid:\t0\t")) // a job can give itself any command line
	}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if !isOurs(dir) {
			continue
		}
		pid, _ := strconv.Atoi(filepath.Base(dir))
		if shim, err := os.FindProcess(pid); err == nil {
			if isOurs(dir) { // the handle is not that of a process which has taken its id
				_ = shim.Kill()
			}
			_ = shim.Release()
		}
	}
}
