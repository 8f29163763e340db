//go:build linux

package fleet

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// Busy reports whether a job's process exists in one of the worker's sandboxes.
func (w *Worker) Busy() bool {
	return slices.ContainsFunc(w.members("*", "job"), func(pid int) bool {
		return strings.HasPrefix(inspect(pid).name, w.fleet.witness.prefix)
	})
}

// SandboxOf returns the id of the sandbox in which a job holds.
func (w *Worker) SandboxOf(job string) string {
	w.fleet.t.Helper()
	pid := w.fleet.AwaitHold(job)
	for _, id := range w.Sandboxes() {
		if slices.Contains(w.members(id, "job"), pid) {
			return id
		}
	}
	w.fleet.t.Fatalf("job %s is in no sandbox of %s", job, w)
	return ""
}

// Sandboxes returns the ids of the worker's sandboxes that are ready or in use.
func (w *Worker) Sandboxes() (ids []string) {
	for _, path := range w.cgroups("*", "job") {
		ids = append(ids, strings.TrimPrefix(filepath.Ext(filepath.Dir(path)), "."))
	}
	return ids
}

// SandboxAlive reports whether any process of a sandbox's guest is left.
func (w *Worker) SandboxAlive(id string) bool { return len(w.members(id, "guest")) > 0 }

// KillSandbox kills a sandbox's guest, and so all of it, behind the worker's back.
func (w *Worker) KillSandbox(id string) {
	members := w.members(id, "guest")
	for _, pid := range members {
		if p := inspect(pid); p.name != "" && !slices.Contains(members, p.parent) {
			kill(pid)
		}
	}
}

// DisownSandbox makes a stopped containerd forget where a sandbox's shim is, as
// if it had died while it started that shim.
func (w *Worker) DisownSandbox(id string) {
	w.fleet.t.Helper()
	bundle := filepath.Join(filepath.Dir(w.fleet.containerd.Socket()), "io.containerd.runtime.v2.task", w.namespace(), id)
	notes := glob(bundle+"/address", bundle+"/bootstrap.json")
	if len(notes) == 0 {
		w.fleet.t.Fatalf("%s does not name a shim", bundle)
	}
	for _, path := range notes {
		w.fleet.must(os.Remove(path))
	}
}

// BreakConnection shuts down the worker's connection to a sandbox, once it has a sound one.
func (w *Worker) BreakConnection(id string) {
	w.fleet.t.Helper()
	pid := w.get().PID()
	worker, err := unix.PidfdOpen(pid, 0)
	w.fleet.must(err)
	defer wire.CloseAll(worker)
	guest := w.members(id, "guest")
	w.fleet.Eventually("the worker is connected to the sandbox", func() bool {
		return slices.ContainsFunc(glob(fmt.Sprintf("/proc/%d/fd/*", pid)), func(path string) bool {
			number, _ := strconv.Atoi(filepath.Base(path))
			fd, err := unix.PidfdGetfd(worker, number, 0)
			if err != nil {
				return false
			}
			defer wire.CloseAll(fd)
			peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
			if err != nil || !slices.Contains(guest, int(peer.Pid)) {
				return false
			}
			hangUps, err := unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, 0)
			return err == nil && hangUps == 0 && unix.Shutdown(fd, unix.SHUT_RDWR) == nil
		})
	})
}

// cgroups returns the guest's or the job's cgroup of the sandboxes that match a pattern.
func (w *Worker) cgroups(sandboxes, part string) []string {
	name := w.namespace() + "." + sandboxes + "/" + part
	return glob("/sys/fs/cgroup/"+name, "/sys/fs/cgroup/pids/"+name)
}

func (w *Worker) members(sandboxes, part string) (pids []int) {
	for _, dir := range w.cgroups(sandboxes, part) {
		list, _ := os.ReadFile(dir + "/cgroup.procs")
		for member := range strings.FieldsSeq(string(list)) {
			if pid, _ := strconv.Atoi(member); pid > 0 {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}
