//go:build linux

package containerhost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/runner/statedir"
	"github.com/sandq/sandq/internal/runner/verdict"
)

// List returns the set of this worker's sandboxes that have a folder, a container, a snapshot or a
// cgroup. It also has the names of half-made snapshots.
func (h *Host) List(ctx context.Context) (map[string]bool, error) {
	ids, err := h.dir.SandboxIDs()
	if err != nil {
		return nil, err
	}
	// Under a shared name, a sandbox is this worker's only if it has a folder here, as each does from first to last.
	add := func(id string) {
		if !h.shared || !statedir.IsID(id) {
			ids[id] = true
		}
	}
	containers, err := h.client.ContainerService().List(ctx)
	if err != nil {
		return nil, err
	}
	for _, container := range containers {
		add(container.ID)
	}
	// Committed snapshots are images. Any other is a sandbox's, or is half made.
	err = h.snapshots.Walk(ctx, func(_ context.Context, info snapshots.Info) error {
		if info.Kind != snapshots.KindCommitted {
			add(info.Name)
		}
		return nil
	})
	if ignoreNotFound(err) != nil {
		return nil, fmt.Errorf("list the snapshots of %q: %w", h.snapshotter, err)
	}
	for _, name := range h.cgroups.Names() {
		if id, ours := strings.CutPrefix(name, h.CgroupName("")); ours {
			add(id)
		}
	}
	return ids, nil
}

// Remove destroys whatever exists of one sandbox or session. It is safe to repeat.
func (h *Host) Remove(ctx context.Context, id string) error {
	if err := os.RemoveAll(h.dir.Session(id)); err != nil {
		return err
	}
	_ = h.JobCgroup(id).SetFrozen(false) // a sandbox cannot end while it has a frozen process
	if err := h.removeContainer(ctx, id); err != nil {
		return fmt.Errorf("remove container %s: %w", id, err)
	}
	if err := h.removeMounts(id); err != nil {
		return fmt.Errorf("unmount the parts of container %s: %w", id, err)
	}
	if err := h.snapshots.Remove(ctx, id); ignoreNotFound(err) != nil {
		return fmt.Errorf("remove snapshot %s: %w", id, err)
	}
	if err := h.cgroups.Remove(ctx, h.CgroupName(id)); err != nil {
		return err
	}
	return os.RemoveAll(h.dir.Sandbox(id))
}

// removeMounts removes a sandbox's MountDir, but no file inside a mount.
func (h *Host) removeMounts(id string) error {
	dir := h.MountDir(id)
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		target := filepath.Join(dir, entry.Name())
		err = errors.Join(err, mount.UnmountAll(target, unix.MNT_DETACH), os.Remove(target))
	}
	return cmp.Or(err, os.Remove(dir))
}

func (h *Host) removeContainer(ctx context.Context, id string) error {
	container, err := h.client.LoadContainer(ctx, id)
	if err != nil {
		return ignoreNotFound(err)
	}
	task, err := container.Task(ctx, nil)
	if err == nil {
		err = deleteTask(ctx, task)
	}
	if ignoreNotFound(err) != nil {
		return err
	}
	if err != nil {
		h.killShims(func(shim string) bool { return shim == id })
	}
	return ignoreNotFound(h.client.ContainerService().Delete(ctx, id))
}

// deleteTask also copes with gVisor, which refuses to kill a sandbox that has ended.
func deleteTask(ctx context.Context, task containerd.Task) error {
	_, err := task.Delete(ctx, containerd.WithProcessKill)
	if err == nil || !strings.Contains(err.Error(), "runsc") {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, verdict.KillGrace)
	defer cancel()
	if ended, waitErr := task.Wait(waiting); waitErr == nil {
		<-ended
		_, err = task.Delete(ctx)
	}
	return err
}

func ignoreNotFound(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
