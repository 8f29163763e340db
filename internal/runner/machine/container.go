//go:build linux

package machine

import (
	"context"
	"fmt"
	"os"
	"slices"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandq/sandq/internal/guest/wire"
)

// startContainer makes and starts a container with a template's runtime. If root is
// nil, the container's root is the snapshot that has its id.
func (r *Machine) startContainer(ctx context.Context, id, runtime string, spec *specs.Spec, root []mount.Mount) (guestPID uint32, err error) {
	chosen, err := r.runtimeOption(ctx, runtime)
	if err != nil {
		return 0, err
	}
	daemon := listenerPID(r.socket)
	// gVisor keeps a job's quotas in its own kernel.
	ownQuotas := guestMode(runtime) != wire.ModeGVisor && sharesPIDs(daemon)
	// Without CAP_SYS_RESOURCE, root can set no limit in another user's namespace.
	setRlimits(spec.Process, daemon, !ownQuotas || mayRaiseLimits(daemon))
	if ownQuotas {
		users, err := r.newUserNamespace()
		if err != nil {
			return 0, err
		}
		defer users.Close()
		i := slices.Index(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.UserNamespace})
		spec.Linux.Namespaces[i].Path = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), users.Fd())
	}
	settings := []containerd.NewContainerOpts{chosen, containerd.WithSpec(spec)}
	if root == nil {
		settings = append(settings, containerd.WithSnapshotter(r.snapshotter), containerd.WithSnapshot(id))
	}
	container, err := r.client.NewContainer(ctx, id, settings...)
	if err != nil {
		return 0, err
	}
	task, err := container.NewTask(ctx, cio.NullIO, containerd.WithRootFS(root))
	if err != nil {
		return 0, err
	}
	return task.Pid(), task.Start(ctx)
}
