//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

// containers is the baseline of a new container per job, on containerd's
// default spec: no queue, user namespace, seccomp, limits or captured output.
type containers struct {
	client    *containerd.Client
	image     containerd.Image
	namespace string
}

func (b *bench) openContainers(ctx context.Context, socket, archive string) (_ *containers, err error) {
	c := &containers{namespace: "sandq-bench-" + api.NewID()[:8]}
	if c.client, err = containerd.New(socket, containerd.WithDefaultNamespace(c.namespace)); err != nil {
		return nil, err
	}
	b.onEnd(func() error {
		_ = os.Remove(filepath.Join("/run/containerd/runc", c.namespace)) // runc never removes it
		return c.client.Close()
	})
	file, err := os.Open(archive)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	imported, err := c.client.Import(ctx, file, containerd.WithIndexName("baseline"))
	if err != nil {
		return nil, err
	}
	c.image = containerd.NewImage(c.client, imported[0])
	return c, c.image.Unpack(ctx, runner.DefaultSnapshotter)
}

// run creates, runs and removes a container. It returns the time until the exit code was known.
func (c *containers) run(ctx context.Context, argv ...string) (_ time.Duration, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute) // an interrupt must not leave half of one
	defer cancel()
	began, id := time.Now(), api.NewID()
	container, err := c.client.NewContainer(ctx, id,
		containerd.WithSnapshotter(runner.DefaultSnapshotter),
		containerd.WithNewSnapshot(id, c.image),
		containerd.WithNewSpec(oci.WithImageConfig(c.image), oci.WithDefaultPathEnv, oci.WithProcessArgs(argv...), oci.WithCgroup("/"+c.namespace+"."+id)))
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, container.Delete(ctx, containerd.WithSnapshotCleanup)) }()
	task, err := container.NewTask(ctx, cio.NullIO)
	if err != nil {
		return 0, err
	}
	exited, err := task.Wait(ctx)
	if err == nil {
		err = task.Start(ctx)
	}
	if err != nil {
		_, cleanup := task.Delete(ctx, containerd.WithProcessKill)
		return 0, errors.Join(err, cleanup)
	}
	code, _, err := (<-exited).Result()
	untilExit := time.Since(began)
	if err == nil && code != 0 {
		err = fmt.Errorf("%s exited with %d in a container", argv[0], code)
	}
	_, cleanup := task.Delete(ctx)
	return untilExit, errors.Join(err, cleanup)
}

// medianRun returns the milliseconds that true takes in a new container. It adds the same without the removal to untilExit.
func (c *containers) medianRun(ctx context.Context, untilExit *sample) (float64, error) {
	var exits sample
	times, err := latencies(ctx, idleContainers, func(ctx context.Context) error {
		took, err := c.run(ctx, "true")
		exits = append(exits, milliseconds(took))
		return err
	})
	*untilExit = append(*untilExit, exits.median())
	return times.median(), err
}
