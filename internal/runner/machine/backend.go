//go:build linux

package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/containerhost"
	"github.com/sandq/sandq/internal/runner/images"
	"github.com/sandq/sandq/internal/runner/process"
	"github.com/sandq/sandq/internal/runner/statedir"
)

// backend is what the worker's --backend chooses: the runtimes that it has, and how to find and remove
// their sandboxes without knowing which runtime made them.
type backend interface {
	runtime(name string) runner.Runtime
	images() imageStore
	ping(ctx context.Context) error
	// jobMemory returns 0 if the back end cannot tell.
	jobMemory(id string) int64
	// setWeight does nothing if the back end has no cgroups.
	setWeight(id string, weight float64) error
	// list returns the set of sandboxes and sessions of which anything exists.
	list(ctx context.Context) (map[string]bool, error)
	// remove destroys whatever exists of one sandbox or session. It is safe to repeat.
	remove(ctx context.Context, id string) error
	// reclaim removes every sandbox that is not a session, however little of it exists.
	reclaim(ctx context.Context) error
	// claimNamespace reports false if a worker of another fleet has this worker's containerd namespace.
	claimNamespace(ctx context.Context) (bool, error)
	close() error
}

// imageStore is described at images.Store.
type imageStore interface {
	Load(ctx context.Context, source runner.ImageSource) (*runner.Image, error)
	List(ctx context.Context) ([]runner.StoredImage, error)
	Remove(ctx context.Context, id string) error
	Empty(ctx context.Context) (_ *runner.Image, release func(), err error)
}

func openBackend(ctx context.Context, cfg Config, dir statedir.Dir, guest, instanceKey string) (backend, error) {
	if cfg.Process {
		return &processBackend{dir: dir, process: process.New(dir, guest)}, nil
	}
	namespace := cmp.Or(cfg.Namespace, namespaceAt(cfg.WorkerID, instanceKey))
	host, err := containerhost.Open(ctx, containerhost.Config{
		Socket: cfg.Socket, Snapshotter: cfg.Snapshotter, Namespace: namespace, Shared: isShared(instanceKey), Dir: dir, Guest: guest,
		MinFreeDiskBytes: cfg.MinFreeDiskBytes,
	})
	if err != nil {
		return nil, err
	}
	return &containerdBackend{host: host, store: host.Images(), namespace: namespace, instanceKey: instanceKey, runtimes: map[string]runner.Runtime{}}, nil
}

// removeStrays removes the sandboxes that are not sessions, and returns all that the back end listed.
func removeStrays(ctx context.Context, b backend, dir statedir.Dir) (map[string]bool, error) {
	ids, err := b.list(ctx)
	if err != nil {
		return nil, err
	}
	for id := range ids {
		if !dir.IsSession(id) {
			err = errors.Join(err, b.remove(ctx, id))
		}
	}
	return ids, err
}

// containerdBackend has every runtime that isolates.
type containerdBackend struct {
	host                   *containerhost.Host
	store                  *images.Store
	namespace, instanceKey string

	mu       sync.Mutex
	runtimes map[string]runner.Runtime
}

func (b *containerdBackend) runtime(name string) runner.Runtime {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.runtimes[name] == nil {
		b.runtimes[name] = containerdRuntime(b.host, name)
	}
	return b.runtimes[name]
}

func (b *containerdBackend) images() imageStore             { return b.store }
func (b *containerdBackend) ping(ctx context.Context) error { return b.host.Ping(ctx) }
func (b *containerdBackend) list(ctx context.Context) (map[string]bool, error) {
	return b.host.List(ctx)
}
func (b *containerdBackend) remove(ctx context.Context, id string) error {
	return b.host.Remove(ctx, id)
}
func (b *containerdBackend) close() error { return b.host.Close() }

func (b *containerdBackend) jobMemory(id string) int64 {
	used, _ := b.host.JobCgroup(id).Memory() // a sandbox without its cgroups uses none
	return used
}

func (b *containerdBackend) setWeight(id string, weight float64) error {
	return b.host.JobCgroup(id).SetWeight(weight)
}

func (b *containerdBackend) reclaim(ctx context.Context) error {
	if err := b.store.UnmountLeftovers(); err != nil {
		return err
	}
	listed, err := removeStrays(ctx, b, b.host.Dir())
	if err != nil {
		return err
	}
	b.host.KillStrayShims(listed)
	return nil
}

func (b *containerdBackend) claimNamespace(ctx context.Context) (bool, error) {
	if !isShared(b.instanceKey) {
		return true, nil
	}
	owned, err := b.host.ClaimNamespace(ctx, b.instanceKey)
	if err != nil {
		return false, fmt.Errorf("claim the containerd namespace %s: %w", b.namespace, err)
	}
	return owned, nil
}

// processBackend has only the runtime process.
type processBackend struct {
	dir     statedir.Dir
	process *process.Runtime
}

func (b *processBackend) runtime(name string) runner.Runtime {
	if name != api.RuntimeProcess {
		return unavailable{func() error { return notOnProcess(name) }}
	}
	return b.process
}

func (b *processBackend) images() imageStore                            { return noImages{} }
func (b *processBackend) jobMemory(string) int64                        { return 0 }
func (b *processBackend) setWeight(string, float64) error               { return nil }
func (b *processBackend) ping(context.Context) error                    { return nil }
func (b *processBackend) list(context.Context) (map[string]bool, error) { return b.dir.SandboxIDs() }
func (b *processBackend) remove(ctx context.Context, id string) error {
	return b.process.Remove(ctx, id)
}
func (b *processBackend) claimNamespace(context.Context) (bool, error) { return true, nil }
func (b *processBackend) close() error                                 { return nil }

func (b *processBackend) reclaim(ctx context.Context) error {
	_, err := removeStrays(ctx, b, b.dir)
	return err
}

// noImages is the image store of a back end whose jobs use the host's own files.
type noImages struct{}

func (noImages) Load(context.Context, runner.ImageSource) (*runner.Image, error) {
	return new(runner.Image), nil
}
func (noImages) List(context.Context) ([]runner.StoredImage, error) { return nil, nil }
func (noImages) Remove(context.Context, string) error               { return nil }
func (noImages) Empty(context.Context) (*runner.Image, func(), error) {
	return new(runner.Image), func() {}, nil
}
