//go:build linux

package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/containerd/containerd/v2/core/mount"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
)

// partsDir has the mounts that a plain container is made of. It is not in the
// worker's folder, because a runtime may look for them as the sandbox's own root.
func (r *Machine) partsDir(id string) string { return "/run/" + r.cgroupName(id) }

// renewContainer replaces the whole container, and so the sandbox's id.
func (s *Sandbox) renewContainer(ctx context.Context, laterStep bool) error {
	// A call that is cut short can go on inside containerd, and race the Destroy.
	creating, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*createTimeout)
	defer cancel()
	if cell := s.plain.cell; cell != nil {
		if err := cell.Destroy(creating); err != nil {
			return err
		}
		s.name()
	}
	// Disks are the base, if there is one, and then the cell's own.
	for len(s.disks) > 1 || len(s.disks) == 1 && !laterStep {
		last := len(s.disks) - 1
		s.disks[last].close()
		s.disks = s.disks[:last]
	}
	next, err := newDisk(creating, s.runner.dir, len(s.disks), s.diskMB)
	if err != nil {
		return err
	}
	s.disks = append(s.disks, next)
	if err := s.createPlain(creating); err != nil {
		return fmt.Errorf("create a sandbox with the runtime %s: %w", s.plain.runtime, err)
	}
	if err := s.openPlain(ctx); err != nil {
		return fmt.Errorf("%w; the runtime %s must let the guest listen on a Unix socket of the host, see docs/runtimes.md", err, s.plain.runtime)
	}
	return nil
}

func (s *Sandbox) createPlain(ctx context.Context) error {
	r := s.runner
	view, err := s.viewImage(ctx)
	if err != nil {
		return err
	}
	root, err := s.mountParts(view)
	if err != nil {
		return fmt.Errorf("mount its parts: %w", err)
	}
	parts := r.partsDir(s.id)
	spec := plainSpec(parts+"/guest", parts+"/run", r.cgroupName(s.id), guestMode(s.plain.runtime), s.id)
	_, err = r.startContainer(ctx, s.id, s.plain.runtime, spec, []mount.Mount{root})
	return err
}

// mountParts returns the container's root: an overlay of the scratch disk on the image.
func (s *Sandbox) mountParts(view []mount.Mount) (root mount.Mount, err error) {
	parts := s.runner.partsDir(s.id)
	if err := errors.Join(os.Mkdir(parts, 0o700), os.Chown(parts, hostRoot, hostRoot), os.WriteFile(parts+"/guest", nil, 0o600),
		os.Mkdir(parts+"/run", 0o700), os.Mkdir(parts+"/image", 0o700)); err != nil {
		return root, err
	}
	if err := errors.Join(mount.All(view, parts+"/image"),
		unix.Mount(s.runner.guestPath(), parts+"/guest", "", unix.MS_BIND, ""),
		unix.Mount(s.runner.sandboxDir(s.id), parts+"/run", "", unix.MS_BIND, "")); err != nil {
		return root, err
	}
	var dir string
	lower := parts + "/image"
	for _, d := range s.disks {
		if dir != "" {
			lower = dir + "/upper:" + lower
		}
		dir = parts + "/disk" + strconv.Itoa(d.id)
		if err := d.attach(dir); err != nil {
			return root, err
		}
	}
	upper := dir + "/upper"
	root = mount.Mount{Type: "overlay", Source: "overlay", Options: []string{
		"lowerdir=" + lower, "upperdir=" + upper, "workdir=" + dir + "/work", "index=off", "redirect_dir=on", "volatile", "nodev",
	}}
	return root, errors.Join(os.Mkdir(upper, 0o755), os.Chmod(upper, 0o755), os.Chown(upper, hostRoot, hostRoot), os.Mkdir(dir+"/work", 0o700))
}

// attach mounts the disk on the host. It keeps a mount that has no place, for the next container.
func (d *disk) attach(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := unix.MoveMount(d.mount, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	spare, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		wire.CloseAll(d.mount)
		d.mount = spare
	}
	return err
}

// removeParts removes no file inside a mount.
func (r *Machine) removeParts(id string) error {
	parts := r.partsDir(id)
	entries, err := os.ReadDir(parts)
	if err != nil {
		return unlessAbsent(err)
	}
	for _, entry := range entries {
		part := filepath.Join(parts, entry.Name())
		err = errors.Join(err, mount.UnmountAll(part, unix.MNT_DETACH), os.Remove(part))
	}
	return cmp.Or(err, os.Remove(parts))
}

// limit sets the limits of a plain cell. A container has one cgroup, with the guest and
// the runtime in it, so that gets more room than the job: see watchMemory.
func (s *Session) limit(limits api.Limits) error {
	s.file.PIDs, s.file.CPUs, s.cgroups.cpus = limits.PIDs, limits.CPUs, limits.CPUs
	if s.file.Runtime == api.RuntimeProcess {
		return nil
	}
	idle, err := s.cgroups.memory()
	if err != nil {
		return err
	}
	s.file.MemoryCeiling = idle + limits.MemoryMB<<20
	limits.MemoryMB = (s.file.MemoryCeiling + guestMemoryBytes) >> 20
	limits.PIDs = plainPIDs(limits.PIDs)
	if dir := s.cgroups.dir("memory"); s.cgroups.unified {
		return errors.Join((&limiterV2{dir: dir}).apply(limits), unlessAbsent(writeSetting(dir+"/memory.swap.max", 0)))
	}
	return errors.Join((&limiterV1{sandbox: s.cgroups.sandbox}).apply(limits), writeSetting(s.cgroups.dir("memory")+"/memory.swappiness", 0))
}

// plainPIDs has room for the several tasks of the host that gVisor may need for each of a job's.
func plainPIDs(job int64) int64 {
	const most = 1 << 22
	return min(16*job+4*guestPIDs, most)
}
