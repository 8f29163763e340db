//go:build linux

// Package containerhost starts and removes the containers of one worker, through containerd. It has
// what the runtimes cells and container share: the OCI spec, the user namespace, the resource limits,
// and the names of cgroups and mounts.
package containerhost

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/sandq/sandq/internal/runner/cgroup"
	"github.com/sandq/sandq/internal/runner/disk"
	"github.com/sandq/sandq/internal/runner/images"
	"github.com/sandq/sandq/internal/runner/statedir"
)

// labelOwner is on a containerd namespace with a shared name, and says which worker has its images.
const labelOwner = "sandq/place"

// Config says where a worker's containers go.
type Config struct {
	Socket      string
	Snapshotter string
	// Namespace is the worker's containerd namespace. The names of its cgroups start with the same word.
	Namespace string
	// Shared says that a worker of another fleet may have the same Namespace.
	Shared bool
	Dir    statedir.Dir
	// Guest is the path of the guest program.
	Guest string
	// MinFreeDiskBytes is what scratch disks should leave free.
	MinFreeDiskBytes int64
}

// Host is one worker's part of this machine's containerd. It is safe for concurrent use.
type Host struct {
	socket      string
	namespace   string
	shared      bool
	dir         statedir.Dir
	guest       string
	client      *containerd.Client
	snapshots   snapshots.Snapshotter
	snapshotter string
	cgroups     cgroup.Hierarchy
	disks       *disk.Guard
}

// Open connects to containerd. The result needs a Close.
func Open(ctx context.Context, cfg Config) (*Host, error) {
	raiseInheritedQuotas()
	cgroups, err := cgroup.Find()
	if err != nil {
		return nil, err
	}
	client, err := connect(ctx, cfg.Socket, cfg.Namespace)
	if err != nil {
		return nil, err
	}
	return &Host{
		socket: cfg.Socket, namespace: cfg.Namespace, shared: cfg.Shared, dir: cfg.Dir, guest: cfg.Guest,
		client: client, snapshots: client.SnapshotService(cfg.Snapshotter), snapshotter: cfg.Snapshotter, cgroups: cgroups,
		disks: disk.NewGuard(cfg.Dir.Path(), cfg.MinFreeDiskBytes),
	}, nil
}

// Close disconnects. Containers go on running.
func (h *Host) Close() error {
	_ = os.Remove(filepath.Join("/run/containerd/runc", h.namespace)) // runc never removes it, even when empty
	h.disks.Close()
	return h.client.Close()
}

// Ping returns an error unless containerd answers.
func (h *Host) Ping(ctx context.Context) error {
	_, err := Version(ctx, h.socket)
	return err
}

// Images returns the images of the worker's namespace.
func (h *Host) Images() *images.Store { return images.NewStore(h.client, h.snapshotter, h.dir.Path()) }

// Dir returns the worker's folder.
func (h *Host) Dir() statedir.Dir { return h.dir }

// Disks returns what makes and watches the scratch disks in that folder.
func (h *Host) Disks() *disk.Guard { return h.disks }

// Guest returns the path of the guest program.
func (h *Host) Guest() string { return h.guest }

// Cgroups returns this machine's cgroups.
func (h *Host) Cgroups() cgroup.Hierarchy { return h.cgroups }

// CgroupName returns the name of a sandbox's top-level cgroup.
func (h *Host) CgroupName(id string) string { return h.namespace + "." + id }

// JobCgroup returns the cgroup that has a sandbox's jobs.
func (h *Host) JobCgroup(id string) cgroup.Job { return h.cgroups.Job(h.CgroupName(id)) }

// MountDir returns a folder that a runtime may make for mounts that a sandbox needs on the host.
// Remove unmounts its entries. It is not in the worker's folder, because a runtime may look for those
// mounts as the sandbox's own root.
func (h *Host) MountDir(id string) string { return "/run/" + h.CgroupName(id) }

// ClaimNamespace reports whether a shared namespace belongs to owner, as it does if no other has asked before.
func (h *Host) ClaimNamespace(ctx context.Context, owner string) (bool, error) {
	store := h.client.NamespaceService()
	if err := store.Create(ctx, h.namespace, nil); err != nil && !errdefs.IsAlreadyExists(err) {
		return false, err
	}
	labels, err := store.Labels(ctx, h.namespace)
	if err != nil {
		return false, err
	}
	if present := labels[labelOwner]; present != "" {
		return present == owner, nil
	}
	return true, store.SetLabel(ctx, h.namespace, labelOwner, owner)
}

// Version asks the containerd at socket for its version.
func Version(ctx context.Context, socket string) (string, error) {
	client, err := connect(ctx, socket, "")
	if err != nil {
		return "", err
	}
	defer client.Close()
	version, err := client.Version(ctx)
	return version.Version, err
}

func connect(ctx context.Context, socket, namespace string) (*containerd.Client, error) {
	const remedy = "start containerd, run as root, or name its socket with --containerd"
	if _, err := os.Stat(socket); err != nil {
		return nil, fmt.Errorf("find containerd: %w; %s", err, remedy)
	}
	_ = log.SetLevel("fatal") // the client would print, in its own format, errors that it also returns
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 50*time.Millisecond, time.Second
	client, err := containerd.New(socket,
		containerd.WithDefaultNamespace(namespace),
		containerd.WithExtraDialOpts([]grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 10 * time.Second})}))
	if err != nil {
		return nil, fmt.Errorf("connect to containerd: %w; %s", err, remedy)
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if _, err := client.Version(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("reach containerd at %s: %w; %s", socket, err, remedy), client.Close())
	}
	return client, nil
}
