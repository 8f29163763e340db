//go:build linux

// Package disk makes scratch disks: ext4 of a fixed size, on a loop device, on a sparse file.
//
// The file has no name and the mount has no place on the host, so the kernel frees a disk with its
// last user, and a crash leaves nothing to clean up. A Guard shares the host's space among them.
package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// A disk is formatted anew instead of emptied once it has taken this much room
// on the host, or holds this many files.
const (
	wornBytes = 128 << 20
	wornFiles = 5000
)

// Disk is a scratch file system. It needs a Close, and another for each Retain.
//
// A runtime without disks has a nil one, on which the methods from UseFor to Retain, and Close, do nothing.
type Disk struct {
	space
	guard *Guard
	mount int
	users atomic.Int64
}

// New makes an empty disk.
func (g *Guard) New(ctx context.Context, sizeMB int64) (*Disk, error) {
	backing, err := os.OpenFile(g.dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("make a scratch disk: %w", err)
	}
	d := &Disk{space: space{sizeMB: sizeMB, backing: backing}, guard: g}
	var loop *os.File
	err = format(ctx, backing, sizeMB)
	if err == nil {
		loop, err = attachLoop(backing)
	}
	if err == nil {
		defer loop.Close()
		err = d.open(loop.Name())
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make a scratch disk of %d MiB: %w", sizeMB, err), backing.Close())
	}
	return d, nil
}

// Adopt returns a disk that an earlier process made for a tenant, and that a guest still has mounted.
func (g *Guard) Adopt(device string, sizeMB int64, tenant string) (*Disk, error) {
	dir, err := filepath.EvalSymlinks(g.dir)
	if err != nil {
		return nil, err
	}
	if file, _ := os.ReadFile(filepath.Join("/sys/block", device, "loop/backing_file")); !strings.HasPrefix(string(file), dir+"/") {
		return nil, fmt.Errorf("the scratch disk on %s is gone", device)
	}
	// What the disk has given back to the host is unknown, so its first tidy does that.
	d := &Disk{space: space{sizeMB: sizeMB, withheld: -1, freedAtTrim: -(sizeMB<<20 + trimBytes)}, guard: g}
	if err := d.open("/dev/" + device); err != nil {
		return nil, err
	}
	d.UseFor(tenant)
	return d, nil
}

// open mounts a loop device, and has the guard watch it. A device that is mounted already gives the same file system.
func (d *Disk) open(devicePath string) (err error) {
	if d.mount, err = mountDetached(devicePath); err != nil {
		return err
	}
	root, err := unix.Openat(d.mount, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		wire.CloseAll(d.mount)
		return err
	}
	d.device, d.root = filepath.Base(devicePath), os.NewFile(uintptr(root), devicePath)
	d.tenant.Store(new(""))
	d.users.Store(1)
	d.guard.add(d)
	return nil
}

// Device returns the name by which Adopt finds the disk.
func (d *Disk) Device() string { return d.device }

// UseFor counts the disk against a tenant, and calls Prepare.
func (d *Disk) UseFor(tenant string) {
	if d != nil {
		d.tenant.Store(&tenant)
	}
	d.Prepare()
}

// Prepare is called before writes. They then fail at once if the host has just filled up.
func (d *Disk) Prepare() {
	if d != nil {
		d.guard.rebalanceIfTight(d)
	}
}

// Confirm returns nil once no write so far can be lost for the host's lack of space. Otherwise it returns ErrDamaged.
func (d *Disk) Confirm() error {
	if d == nil {
		return nil
	}
	d.guard.rebalanceIfTight(d)
	return d.flush()
}

// Damaged reports whether the disk is known to have lost a write.
func (d *Disk) Damaged() bool { return d != nil && d.damaged.Load() }

// Shortage returns an error if the host's lack of space may have made a write fail since a time.
func (d *Disk) Shortage(since time.Time) error {
	if d == nil {
		return nil
	}
	_, _ = d.measure() // it notes a shortage that lasts until now
	if d.damaged.Load() {
		return ErrDamaged
	}
	if d.starvedAt.Load() >= since.UnixNano() {
		return ErrNoRoom
	}
	return nil
}

// Retain returns the disk for one more user.
func (d *Disk) Retain() *Disk {
	if d != nil {
		d.users.Add(1)
	}
	return d
}

// SizeMB returns the size that New was given.
func (d *Disk) SizeMB() int64 { return d.sizeMB }

// MountFD returns the disk's detached mount, which stays the disk's to close.
func (d *Disk) MountFD() int { return d.mount }

// Attach makes dir and mounts the disk there. It keeps a detached mount, so the disk can be attached again.
func (d *Disk) Attach(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := unix.MoveMount(d.mount, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	spare, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		wire.CloseAll(d.mount)
		d.mount = spare
	}
	return err
}

// Worn reports whether the disk should be dropped instead of emptied.
func (d *Disk) Worn() bool {
	var inside unix.Statfs_t
	var outside unix.Stat_t
	if unix.Fstatfs(d.mount, &inside) != nil || unix.Fstat(int(d.backing.Fd()), &outside) != nil {
		return true
	}
	return d.Damaged() || outside.Blocks*512 > wornBytes || inside.Files-inside.Ffree > wornFiles
}

// Close lets go of the disk. It is freed once the guest has let go too.
func (d *Disk) Close() {
	if d == nil || d.users.Add(-1) > 0 {
		return
	}
	d.guard.remove(d)
	wire.CloseAll(d.mount)
	_ = d.root.Close()
	if d.backing != nil {
		_ = d.backing.Close()
	}
}
