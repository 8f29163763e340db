//go:build linux

package cell

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// disks are the mounted scratch disks, each with whether a cell has used it.
type disks map[int]bool

// prepare applies the changes of a Prepare, empties every disk that was used
// but its base, and returns the folder of the next cell's disk.
func (d disks) prepare(p *wire.Prepare, fds []int) (string, error) {
	for _, id := range p.Drop {
		if err := d.drop(id); err != nil {
			return "", fmt.Errorf("drop disk %d: %w", id, err)
		}
	}
	for id, used := range d {
		if !used || id == p.Base {
			continue
		}
		dir := wire.DiskDir(id)
		if err := errors.Join(os.RemoveAll(dir+"/upper"), os.RemoveAll(dir+"/work")); err != nil {
			return "", fmt.Errorf("empty disk %d: %w", id, err)
		}
		d[id] = false
	}
	if _, known := d[p.Disk]; !known {
		if err := attach(p.Disk, fds); err != nil {
			return "", fmt.Errorf("attach disk %d: %w", p.Disk, err)
		}
	}
	d[p.Disk] = true
	dir := wire.DiskDir(p.Disk)
	return dir, errors.Join(os.Mkdir(dir+"/upper", 0o755), os.Mkdir(dir+"/work", 0o700))
}

func attach(id int, fds []int) error {
	if len(fds) != 1 {
		return errors.New("its mount was not sent")
	}
	if err := os.Mkdir(wire.DiskDir(id), 0o700); err != nil {
		return err
	}
	return unix.MoveMount(fds[0], "", unix.AT_FDCWD, wire.DiskDir(id), unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func (d disks) drop(id int) error {
	if _, known := d[id]; !known {
		return nil
	}
	delete(d, id)
	if err := unix.Unmount(wire.DiskDir(id), unix.MNT_DETACH); err != nil {
		return err
	}
	return os.Remove(wire.DiskDir(id))
}
