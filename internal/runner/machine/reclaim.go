//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
)

// reclaim removes every sandbox of this worker that is not a session, however little of it exists.
func (r *Machine) reclaim(ctx context.Context) error {
	if err := r.unmountRemap(); err != nil {
		return err
	}
	ids, err := r.leftovers(ctx)
	if err != nil {
		return err
	}
	for id := range ids {
		if r.isStray(id) {
			err = errors.Join(err, r.remove(ctx, id))
		}
	}
	if err == nil && !r.process {
		r.killShims(func(id string) bool { return r.isStray(id) && (ids[id] || !r.sharesName()) })
	}
	return err
}

func (r *Machine) isStray(id string) bool {
	_, err := os.Stat(r.sessionDir(id))
	return err != nil
}

func (r *Machine) leftovers(ctx context.Context) (map[string]bool, error) {
	ids := map[string]bool{}
	dirs, err := os.ReadDir(r.sandboxDir(""))
	for _, dir := range dirs {
		ids[dir.Name()] = true
	}
	if err != nil || r.process {
		return ids, err
	}
	// Under a shared name, a sandbox is this worker's only if it has a folder here, as each does from first to last.
	add := func(id string) {
		if !r.sharesName() || !sandboxID.MatchString(id) {
			ids[id] = true
		}
	}
	containers, err := r.client.ContainerService().List(ctx)
	if err != nil {
		return nil, err
	}
	for _, c := range containers {
		add(c.ID)
	}
	// Committed snapshots are images. Any other is a sandbox's, or is half made.
	err = r.snapshots.Walk(ctx, func(_ context.Context, info snapshots.Info) error {
		if info.Kind != snapshots.KindCommitted {
			add(info.Name)
		}
		return nil
	})
	if err != nil && !errdefs.IsNotFound(err) {
		return nil, fmt.Errorf("list the snapshots of %q: %w", r.snapshotter, err)
	}
	for _, name := range r.cgroups.names() {
		if id, ours := strings.CutPrefix(name, r.cgroupName("")); ours {
			add(id)
		}
	}
	return ids, nil
}

// remove destroys whatever exists of one sandbox. It is safe to repeat.
func (r *Machine) remove(ctx context.Context, id string) error {
	if err := os.RemoveAll(r.sessionDir(id)); err != nil {
		return err
	}
	if r.process {
		if err := endProcesses(ctx, id); err != nil {
			return fmt.Errorf("end the processes of sandbox %s: %w", id, err)
		}
		return removeTree(r.sandboxDir(id))
	}
	_ = r.newSession(id).cgroups.setFrozen(false) // a sandbox cannot end while it has a frozen process
	if err := r.removeContainer(ctx, id); err != nil {
		return fmt.Errorf("remove container %s: %w", id, err)
	}
	if err := r.removeParts(id); err != nil {
		return fmt.Errorf("unmount the parts of container %s: %w", id, err)
	}
	if err := r.snapshots.Remove(ctx, id); err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("remove snapshot %s: %w", id, err)
	}
	if err := r.cgroups.remove(ctx, r.cgroupName(id)); err != nil {
		return err
	}
	return os.RemoveAll(r.sandboxDir(id))
}

func (r *Machine) removeContainer(ctx context.Context, id string) error {
	container, err := r.client.LoadContainer(ctx, id)
	if err != nil {
		return unlessGone(err)
	}
	task, err := container.Task(ctx, nil)
	if err == nil {
		err = deleteTask(ctx, task)
	}
	if unlessGone(err) != nil {
		return err
	}
	if err != nil {
		r.killShims(func(shim string) bool { return shim == id })
	}
	return unlessGone(r.client.ContainerService().Delete(ctx, id))
}

// deleteTask also copes with gVisor, which refuses to kill a sandbox that has ended.
func deleteTask(ctx context.Context, task containerd.Task) error {
	_, err := task.Delete(ctx, containerd.WithProcessKill)
	if err == nil || !strings.Contains(err.Error(), runsc) {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, killGrace)
	defer cancel()
	if ended, waitErr := task.Wait(waiting); waitErr == nil {
		<-ended
		_, err = task.Delete(ctx)
	}
	return err
}

func unlessGone(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
