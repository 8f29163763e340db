//go:build linux

package guest

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// disks are the mounted scratch disks, each with whether a cell has used it.
type disks map[int]bool

func diskDir(id int) string { return path.Join(wire.Home, "disk"+strconv.Itoa(id)) }

// emptied applies the changes of a Prepare, empties every disk that was used
// but its base, and returns the folder of the next cell's disk.
func (d disks) emptied(p *wire.Prepare, fds []int) (string, error) {
	for _, id := range p.Drop {
		if err := d.drop(id); err != nil {
			return "", fmt.Errorf("drop disk %d: %w", id, err)
		}
	}
	for id, used := range d {
		if !used || id == p.Base {
			continue
		}
		dir := diskDir(id)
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
	return diskDir(p.Disk), nil
}

func attach(id int, fds []int) error {
	if len(fds) != 1 {
		return errors.New("its mount was not sent")
	}
	if err := os.Mkdir(diskDir(id), 0o700); err != nil {
		return err
	}
	return unix.MoveMount(fds[0], "", unix.AT_FDCWD, diskDir(id), unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func (d disks) drop(id int) error {
	if _, known := d[id]; !known {
		return nil
	}
	delete(d, id)
	if err := unix.Unmount(diskDir(id), unix.MNT_DETACH); err != nil {
		return err
	}
	return os.Remove(diskDir(id))
}
