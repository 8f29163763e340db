//go:build linux

package container

import (
	"errors"
	"os"
	"strconv"

	"github.com/containerd/containerd/v2/core/mount"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner/containerhost"
	"github.com/sandq/sandq/internal/runner/disk"
	"github.com/sandq/sandq/internal/runner/hostids"
)

// mountDir is a folder of the host with the mounts that a container is made of.
type mountDir string

func (m mountDir) guest() string { return string(m) + "/guest" }
func (m mountDir) run() string   { return string(m) + "/run" }
func (m mountDir) image() string { return string(m) + "/image" }

func (m mountDir) disk(index int) string { return string(m) + "/disk" + strconv.Itoa(index) }

// assemble mounts the guest program, the folder of its socket, the image and the disks. It returns the
// container's root: an overlay of the last disk on the earlier ones, and on the image.
func (m mountDir) assemble(guest, runDir string, image []mount.Mount, disks []*disk.Disk) (root mount.Mount, err error) {
	err = errors.Join(
		os.Mkdir(string(m), 0o700),
		os.Chown(string(m), hostids.Root, hostids.Root),
		os.WriteFile(m.guest(), nil, 0o600),
		os.Mkdir(m.run(), 0o700),
		os.Mkdir(m.image(), 0o700))
	if err != nil {
		return root, err
	}
	err = errors.Join(
		mount.All(image, m.image()),
		unix.Mount(guest, m.guest(), "", unix.MS_BIND, ""),
		unix.Mount(runDir, m.run(), "", unix.MS_BIND, ""))
	if err != nil {
		return root, err
	}
	var top string
	lower := m.image()
	for i, d := range disks {
		if top != "" {
			lower = top + "/upper:" + lower
		}
		top = m.disk(i)
		if err := d.Attach(top); err != nil {
			return root, err
		}
	}
	upper, work := top+"/upper", top+"/work"
	// A later step must be able to rename the first one's folders. A first step may become a session, whose
	// upper folder must hold all that has changed, and so must never refer to the image.
	redirects := "redirect_dir=off"
	if len(disks) > 1 {
		redirects = "redirect_dir=on"
	}
	root = mount.Mount{Type: "overlay", Source: "overlay", Options: []string{
		"lowerdir=" + lower, "upperdir=" + upper, "workdir=" + work, "index=off", "metacopy=off", redirects, "volatile", "nodev",
	}}
	return root, errors.Join(os.Mkdir(upper, 0o755), os.Chmod(upper, 0o755), os.Chown(upper, hostids.Root, hostids.Root), os.Mkdir(work, 0o700))
}

// newSpec returns the OCI spec of a container that is itself the one cell of its guest.
func newSpec(parts mountDir, cgroupName, mode, id string) *specs.Spec {
	spec := containerhost.Spec(parts.guest(), parts.run(), cgroupName)
	spec.Root.Readonly = false
	spec.Process.Args = append(spec.Process.Args, mode, id)
	// Without HOME, runsc looks for one in /etc/passwd, which an earlier step may have made unreadable.
	spec.Process.Env = append(spec.Process.Env, "HOME=/")
	spec.Mounts = append(spec.Mounts,
		specs.Mount{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{"nosuid", "noexec", "nodev", "mode=1777"}},
		specs.Mount{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5", "max=64"}})
	spec.Linux.CgroupsPath = "/" + cgroupName + "/" + wire.JobCgroup
	spec.Linux.Resources.Pids.Limit = new(hostPIDs(0))
	return spec
}

// hostPIDs returns the host's limit of tasks for a job that may have jobPIDs. gVisor may need several
// tasks of the host for each of a job's.
func hostPIDs(jobPIDs int64) int64 {
	const kernelMaximum = 1 << 22
	return min(16*jobPIDs+4*containerhost.GuestPIDs, kernelMaximum)
}
