//go:build linux

package containerhost

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/containerd/containerd/api/types/runc/options"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/pkg/cio"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/hostids"
)

// CreateTimeout bounds containerd's part of a sandbox's start.
const CreateTimeout = time.Minute

// Container is a sandbox's container, which is yet to be made.
type Container struct {
	ID   string
	Spec *specs.Spec
	// Runtime chooses the shim and its options.
	Runtime containerd.NewContainerOpts
	// OwnKernel says that the runtime keeps a job's quotas in a kernel of its own, as gVisor does.
	OwnKernel bool
	// Root, unless nil, replaces the mounts of ViewImage as the container's root.
	Root []mount.Mount
}

// RuncOptions returns the options for containerd's runc shim.
//
// runc would make a keyring for each container, and a user may have only 200. All sandboxes' roots are
// one user of the host, and seccomp denies them keyrings anyway.
func RuncOptions() *options.Options {
	return &options.Options{IoUid: hostids.Root, IoGid: hostids.Root, NoNewKeyring: true}
}

// ViewImage is the first step in making a sandbox. It makes the sandbox's folder and its read-only
// snapshot of the image, whose mounts it returns.
func (h *Host) ViewImage(ctx context.Context, id string, image *runner.Image) ([]mount.Mount, error) {
	dir := h.dir.Sandbox(id)
	if err := errors.Join(os.Mkdir(dir, 0o700), os.Chown(dir, hostids.Root, hostids.Root)); err != nil {
		return nil, err
	}
	// Without the label, the collector could take the view before the container refers to it.
	keep := snapshots.WithLabels(map[string]string{"containerd.io/gc.root": "sandbox"})
	return h.snapshots.View(ctx, id, image.Snapshot, keep)
}

// Start makes and starts a container. A call that is cut short can go on inside containerd and race a
// Remove, so no caller should be able to cancel ctx.
func (h *Host) Start(ctx context.Context, c Container) error {
	daemon := listenerPID(h.socket)
	ownUserNamespace := !c.OwnKernel && sharesPIDs(daemon)
	// Without CAP_SYS_RESOURCE, root can set no limit in another user's namespace.
	setRlimits(c.Spec.Process, daemon, !ownUserNamespace || mayRaiseLimits(daemon))
	if ownUserNamespace {
		users, err := h.newUserNamespace()
		if err != nil {
			return err
		}
		defer users.Close()
		i := slices.Index(c.Spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.UserNamespace})
		c.Spec.Linux.Namespaces[i].Path = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), users.Fd())
	}
	settings := []containerd.NewContainerOpts{c.Runtime, containerd.WithSpec(c.Spec)}
	if c.Root == nil {
		settings = append(settings, containerd.WithSnapshotter(h.snapshotter), containerd.WithSnapshot(c.ID))
	}
	container, err := h.client.NewContainer(ctx, c.ID, settings...)
	if err != nil {
		return err
	}
	task, err := container.NewTask(ctx, cio.NullIO, containerd.WithRootFS(c.Root))
	if err != nil {
		return err
	}
	return task.Start(ctx)
}
