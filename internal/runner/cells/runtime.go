//go:build linux

// Package cells is the default runtime. A sandbox is one runc container, whose guest makes a cell for
// each job: a throw-away root with its own namespaces. That costs far less than a new container.
package cells

import (
	"context"

	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/containerhost"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/guestsession"
	"github.com/sandq/sandq/internal/runner/statedir"
)

// Runtime implements runner.Runtime.
type Runtime struct{ host *containerhost.Host }

// New returns the runtime.
func New(host *containerhost.Host) *Runtime { return &Runtime{host: host} }

// Available implements runner.Runtime.
func (r *Runtime) Available() error { return nil }

// NewSandbox implements runner.Runtime.
func (r *Runtime) NewSandbox(image *runner.Image, diskMB int64) runner.Sandbox {
	id, dir := statedir.NewID(), r.host.Dir()
	return &sandbox{host: r.host, id: id, image: image, guest: guestclient.NewConn(dir.Socket(id)), disks: diskSet{guard: r.host.Disks()}, diskMB: diskMB}
}

// Adopt implements runner.Runtime.
func (r *Runtime) Adopt(ctx context.Context, id string) (runner.Session, error) {
	record, err := guestsession.ReadRecord(r.host.Dir(), id)
	if err != nil {
		return nil, err
	}
	scratch, err := record.AdoptDisk(r.host.Disks())
	if err != nil {
		return nil, err
	}
	return newSession(r.host, id, record, scratch).Adopt(ctx)
}
