//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

// liveContainer starts a container that lasts as long as the scenario, and returns
// the work of running true in it, with no output captured. A confined one has a
// user namespace and containerd's default seccomp profile, as a sandbox does.
func (b *bench) liveContainer(ctx context.Context, c *containers, confined bool) (work, error) {
	const hostRoot = 1_800_000_000
	ctx, id := context.WithoutCancel(ctx), api.NewID() // an interrupt must not leave half of one
	snapshot := containerd.WithNewSnapshot(id, c.image)
	options := []oci.SpecOpts{oci.WithImageConfig(c.image), oci.WithDefaultPathEnv, oci.WithProcessArgs("sleep", "86400"), oci.WithCgroup("/" + c.namespace + "." + id)}
	if confined {
		ids := []specs.LinuxIDMapping{{HostID: hostRoot, Size: 1 << 16}}
		snapshot = containerd.WithUserNSRemappedSnapshot(id, c.image, ids, ids)
		options = append(options, oci.WithUserNamespace(ids, ids), seccomp.WithDefaultProfile())
	}
	container, err := c.client.NewContainer(ctx, id, containerd.WithSnapshotter(runner.DefaultSnapshotter), snapshot, containerd.WithNewSpec(options...))
	if err != nil {
		return nil, err
	}
	b.onEnd(func() error { return container.Delete(ctx, containerd.WithSnapshotCleanup) })
	spec, err := container.Spec(ctx)
	if err != nil {
		return nil, err
	}
	task, err := container.NewTask(ctx, cio.NullIO)
	if err != nil {
		return nil, err
	}
	b.onEnd(func() error {
		_, err := task.Delete(ctx, containerd.WithProcessKill)
		return err
	})
	spec.Process.Args = []string{"true"}
	return func(context.Context) error { return execIn(ctx, task, spec.Process) }, task.Start(ctx)
}

func execIn(ctx context.Context, task containerd.Task, spec *specs.Process) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	process, err := task.Exec(ctx, api.NewID(), spec, cio.NullIO)
	if err != nil {
		return err
	}
	exited, err := process.Wait(ctx)
	if err == nil {
		err = process.Start(ctx)
	}
	if err == nil {
		var code uint32
		if code, _, err = (<-exited).Result(); code != 0 {
			err = errors.Join(err, fmt.Errorf("%s exited with %d in a container", spec.Args[0], code))
		}
	}
	_, cleanup := process.Delete(ctx)
	return errors.Join(err, cleanup)
}
