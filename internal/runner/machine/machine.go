//go:build linux

// Package machine is a worker's entry to its sandboxes. It opens the back end, chooses the runtime that
// a template names, takes over the sessions of an earlier process, and removes its other leftovers.
//
// A worker's containerd namespace and cgroups are named after its id and its folder. It can therefore
// find its own leftovers after a crash without touching anyone else's.
package machine

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/guestsession"
	"github.com/sandq/sandq/internal/runner/statedir"
)

// Config is what a machine needs.
type Config struct {
	Socket      string
	Snapshotter string
	// WorkerID must be the same after a restart.
	WorkerID string
	// Dir holds scratch disks and sockets. No other worker may use it.
	Dir string
	// Namespace, if set, replaces the one that follows from WorkerID and Dir. That lets a caller in
	// another folder remove all that a worker has left, with its sessions.
	Namespace string
	// Guest is the path of the sandq-guest program.
	Guest string
	// MinFreeDiskBytes is what scratch disks should leave free of Dir's file system.
	MinFreeDiskBytes int64
	// Process chooses the back end that has only the runtime process. It needs neither containerd nor root.
	Process bool
}

// Machine makes one worker's sandboxes, and keeps its images.
type Machine struct {
	dir      statedir.Dir
	backend  backend
	sessions []runner.Session
	// probe is the sandbox of Probe, until it is destroyed.
	probe atomic.Pointer[runner.Sandbox]
}

// Open connects to containerd, takes over the sessions that an earlier process of the same worker left
// running, and removes its other sandboxes. The result needs a Close.
func Open(ctx context.Context, cfg Config) (*Machine, error) {
	path, err := filepath.Abs(cfg.Dir)
	if err != nil {
		return nil, err
	}
	m := &Machine{dir: statedir.Dir(path)}
	ownsNamespace, err := m.open(ctx, cfg)
	if err != nil {
		return nil, errors.Join(err, m.disconnect())
	}
	if ownsNamespace || len(m.sessions) > 0 {
		return m, nil
	}
	// Another fleet's worker has the namespace, and this one has nothing left there, so it takes a new name.
	if err := errors.Join(saveInstanceKey(m.dir, path), m.disconnect()); err != nil {
		return nil, err
	}
	return Open(ctx, cfg)
}

func (m *Machine) open(ctx context.Context, cfg Config) (ownsNamespace bool, err error) {
	instanceKey := findInstanceKey(m.dir.Path())
	if err := m.dir.Create(); err != nil {
		return false, err
	}
	if err := saveInstanceKey(m.dir, instanceKey); err != nil {
		return false, err
	}
	guest, err := m.dir.InstallGuest(cfg.Guest, !cfg.Process)
	if err != nil {
		return false, err
	}
	m.backend, err = openBackend(ctx, cfg, m.dir, guest, instanceKey)
	if err != nil {
		return false, err
	}
	if err := m.adoptSessions(ctx); err != nil {
		return false, fmt.Errorf("take over sessions: %w", err)
	}
	if err := m.backend.reclaim(ctx); err != nil {
		return false, fmt.Errorf("reclaim leftover sandboxes: %w", err)
	}
	return m.backend.claimNamespace(ctx)
}

// adoptSessions destroys any session that it cannot take over, unless a later release made it.
func (m *Machine) adoptSessions(ctx context.Context) error {
	for _, id := range m.dir.SessionIDs() {
		session, err := m.adopt(ctx, id)
		if err == nil {
			m.sessions = append(m.sessions, session)
			continue
		}
		version, isVersion := errors.AsType[*codec.VersionError](err)
		if isVersion && version.Got > version.Newest || ctx.Err() != nil {
			return err
		}
		if err := m.backend.remove(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

func (m *Machine) adopt(ctx context.Context, id string) (runner.Session, error) {
	record, err := guestsession.ReadRecord(m.dir, id)
	if err != nil {
		return nil, err
	}
	return m.backend.runtime(record.Runtime).Adopt(ctx, id)
}

// Close removes any sandbox that is left, and disconnects. Images stay cached, and sessions that were
// not destroyed go on.
func (m *Machine) Close(ctx context.Context) error {
	err := m.backend.reclaim(ctx)
	return errors.Join(err, m.disconnect())
}

func (m *Machine) disconnect() error {
	err := m.dir.UninstallGuest()
	if m.backend == nil {
		return err
	}
	return errors.Join(err, m.backend.close())
}

// Supports returns an *api.Error unless this machine can make sandboxes with a template's runtime,
// which is empty for the default.
func (m *Machine) Supports(runtime string) error { return m.backend.runtime(runtime).Available() }

// NewSandboxOn is runner.Runtime.NewSandbox for a template's runtime. If the machine does not support
// that, the sandbox's Start says so.
func (m *Machine) NewSandboxOn(runtime string, image *runner.Image, diskMB int64) runner.Sandbox {
	return m.backend.runtime(runtime).NewSandbox(image, diskMB)
}

// Sessions returns the sessions that Open took over from an earlier process.
func (m *Machine) Sessions() []runner.Session { return m.sessions }

// Sandboxes names each sandbox that has a container, a snapshot, a cgroup or a folder, other than those
// of sessions and of Probe.
func (m *Machine) Sandboxes(ctx context.Context) (ids []string, err error) {
	found, err := m.backend.list(ctx)
	if probe := m.probe.Load(); probe != nil {
		delete(found, (*probe).ID())
	}
	for id := range found {
		if statedir.IsID(id) && !m.dir.IsSession(id) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// JobMemoryBytes returns the memory that the job in a sandbox uses, without the file cache.
func (m *Machine) JobMemoryBytes(id string) int64 { return m.backend.jobMemory(id) }

// SetWeight sets the CPU weight of a sandbox that is no session. An ordinary process has the weight 1.
func (m *Machine) SetWeight(id string, weight float64) error { return m.backend.setWeight(id, weight) }

// Ping returns an error unless containerd answers, if the back end uses it.
func (m *Machine) Ping(ctx context.Context) error { return m.backend.ping(ctx) }

// LoadImage fetches and unpacks an image, unless the machine has it from before. Calls for one key must
// not overlap.
func (m *Machine) LoadImage(ctx context.Context, source runner.ImageSource) (*runner.Image, error) {
	return m.backend.images().Load(ctx, source)
}

// StoredImages returns the images that earlier processes left, oldest first, and removes what they left
// half made or half removed. No load may be under way.
func (m *Machine) StoredImages(ctx context.Context) ([]runner.StoredImage, error) {
	return m.backend.images().List(ctx)
}

// RemoveImage returns once the disk is free of all that no other image shares. It is safe to repeat,
// must not overlap a load of the image, and fails without harm while a sandbox uses the image.
func (m *Machine) RemoveImage(ctx context.Context, id string) error {
	return m.backend.images().Remove(ctx, id)
}
