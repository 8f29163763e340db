//go:build linux

// Package machine owns images, sandboxes and limits on one machine. It is the
// only importer of containerd.
//
// A runner's containerd namespace and cgroups are named after its worker's id
// and folder. It can therefore find its own leftovers after a crash without
// touching anyone else's. Scratch disks need no such care: they have no name,
// and the kernel frees them with their last user.
package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/log"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/sandq/sandq/internal/runner"
)

// Config is what a runner needs.
type Config struct {
	Socket      string
	Snapshotter string
	// WorkerID must be the same after a restart.
	WorkerID string
	// Dir holds scratch disks and sockets. No other runner may use it.
	Dir string
	// Namespace, if set, replaces the one that follows from WorkerID and Dir. That lets
	// a runner in another folder remove all that a worker has left, with its sessions.
	Namespace string
	// Guest is the path of the sandq-guest program.
	Guest string
	// Process makes a runner that has only the runtime process. It needs neither containerd nor root.
	Process bool
}

// Machine makes sandboxes.
type Machine struct {
	// With process there is no client, and there are no snapshots or cgroups.
	process     bool
	socket      string
	client      *containerd.Client
	snapshots   snapshots.Snapshotter
	snapshotter string
	namespace   string
	// place is what placeFile has.
	place      string
	dir, guest string
	cgroups    hierarchy
	adopted    []runner.Session
	// probe is the sandbox of Probe, until it is destroyed.
	probe atomic.Pointer[Sandbox]
	// keyringFlags has whether each runtime's program takes --no-new-keyring.
	keyringFlags sync.Map
}

// Open connects to containerd and removes all that an earlier process of the
// same worker left running, apart from its sessions.
func Open(ctx context.Context, cfg Config) (_ *Machine, err error) {
	r := &Machine{process: cfg.Process, socket: cfg.Socket, snapshotter: cfg.Snapshotter}
	if r.dir, err = filepath.Abs(cfg.Dir); err != nil {
		return nil, err
	}
	r.place = findPlace(r.dir)
	r.namespace = cmp.Or(cfg.Namespace, namespaceAt(cfg.WorkerID, r.place))
	if err := r.open(ctx, cfg.Guest); err != nil {
		return nil, errors.Join(err, r.disconnect())
	}
	if !r.sharesName() {
		return r, nil
	}
	own, err := r.claimNamespace(ctx)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("claim the containerd namespace %s: %w", r.namespace, err), r.disconnect())
	}
	if own || len(r.adopted) > 0 {
		return r, nil
	}
	// Another fleet's worker has the namespace, and this one has nothing left there.
	if err := errors.Join(r.savePlace(r.dir), r.disconnect()); err != nil {
		return nil, err
	}
	return Open(ctx, cfg)
}

func (r *Machine) open(ctx context.Context, guest string) (err error) {
	if err := os.MkdirAll(r.sandboxDir(""), 0o700); err != nil {
		return err
	}
	if err := r.savePlace(r.place); err != nil {
		return err
	}
	if err := r.installGuest(guest); err != nil {
		return err
	}
	if !r.process {
		raiseInheritedQuotas()
		if r.cgroups, err = findHierarchy(); err != nil {
			return err
		}
		if r.client, err = connect(ctx, r.socket, r.namespace); err != nil {
			return err
		}
		r.snapshots = r.client.SnapshotService(r.snapshotter)
	}
	if err := r.adoptSessions(ctx); err != nil {
		return fmt.Errorf("take over sessions: %w", err)
	}
	if err := r.reclaim(ctx); err != nil {
		return fmt.Errorf("reclaim leftover sandboxes: %w", err)
	}
	return nil
}

// Close removes any sandbox that is left, and disconnects. Images stay cached, and
// sessions that were not destroyed go on.
func (r *Machine) Close(ctx context.Context) error {
	err := r.reclaim(ctx)
	return errors.Join(err, r.disconnect())
}

func (r *Machine) disconnect() error {
	err := r.unmountPrograms()
	if r.client == nil {
		return err
	}
	_ = os.Remove(filepath.Join("/run/containerd/runc", r.namespace)) // runc never removes it, even when empty
	return errors.Join(err, r.client.Close())
}

// ContainerdVersion asks the containerd at socket for its version.
func ContainerdVersion(ctx context.Context, socket string) (string, error) {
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

func (r *Machine) sandboxDir(id string) string { return filepath.Join(r.dir, "sandboxes", id) }
func (r *Machine) cgroupName(id string) string { return r.namespace + "." + id }
