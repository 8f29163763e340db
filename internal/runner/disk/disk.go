//go:build linux

// Package disk makes scratch disks: ext4 of a fixed size, on a loop device, on a sparse file.
//
// The file has no name and the mount has no place on the host, so the kernel frees a disk with its
// last user, and a crash leaves nothing to clean up.
package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner/hostids"
)

// A disk is formatted anew instead of emptied once it has taken this much room
// on the host, or holds this many files.
const (
	wornBytes = 128 << 20
	wornFiles = 5000
)

// Disk is a scratch file system. It needs a Close.
type Disk struct {
	sizeMB  int64
	backing *os.File
	mount   int
}

// New makes an empty disk, whose file is on the file system of dir.
func New(ctx context.Context, dir string, sizeMB int64) (*Disk, error) {
	backing, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("make a scratch disk: %w", err)
	}
	d := &Disk{sizeMB: sizeMB, backing: backing}
	err = format(ctx, backing, sizeMB)
	if err == nil {
		d.mount, err = mountDetached(backing)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make a scratch disk of %d MiB: %w", sizeMB, err), backing.Close())
	}
	return d, nil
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

// FindMkfs returns the program that formats scratch disks. It is often outside
// the PATH of a service.
func FindMkfs() (string, error) {
	for _, candidate := range []string{"mkfs.ext4", "/usr/sbin/mkfs.ext4", "/sbin/mkfs.ext4"} {
		if found, err := exec.LookPath(candidate); err == nil {
			return found, nil
		}
	}
	return "", fmt.Errorf("mkfs.ext4 is not installed: install the package e2fsprogs")
}

func format(ctx context.Context, backing *os.File, sizeMB int64) error {
	mkfs, err := FindMkfs()
	if err != nil {
		return err
	}
	if err := backing.Truncate(sizeMB << 20); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, mkfs, "-q", "-F", "-m", "0", "-b", "4096", "-i", "8192",
		"-O", "^has_journal,^resize_inode,^metadata_csum,uninit_bg,sparse_super2",
		"-E", fmt.Sprintf("lazy_itable_init=1,nodiscard,num_backup_sb=0,root_owner=%d:%d", hostids.Root, hostids.Root),
		"/proc/self/fd/3")
	cmd.ExtraFiles = []*os.File{backing}
	// Its own process group keeps it from a Ctrl-C that is meant for the worker.
	cmd.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.ext4: %w: %s", err, output)
	}
	return nil
}

func mountDetached(backing *os.File) (int, error) {
	loop, err := attachLoop(backing)
	if err != nil {
		return -1, err
	}
	defer loop.Close()
	config, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("open ext4: %w", err)
	}
	defer wire.CloseAll(config)
	err = errors.Join(
		unix.FsconfigSetString(config, "source", loop.Name()),
		unix.FsconfigSetFlag(config, "nobarrier"),
		unix.FsconfigSetFlag(config, "noinit_itable"),
		unix.FsconfigCreate(config))
	if err != nil {
		return -1, fmt.Errorf("mount %s: %w", loop.Name(), err)
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NODEV)
}

// attachLoop returns a loop device that detaches itself after its last use.
func attachLoop(backing *os.File) (*os.File, error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	for range 1000 {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, fmt.Errorf("find a free loop device: %w", err)
		}
		loop, err := os.OpenFile("/dev/loop"+strconv.Itoa(number), os.O_RDWR, 0)
		if err == nil {
			err = unix.IoctlLoopConfigure(int(loop.Fd()), &config)
			if err == nil {
				return loop, nil
			}
			_ = loop.Close()
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) { // else someone took it first
			return nil, fmt.Errorf("attach loop device %d: %w", number, err)
		}
	}
	return nil, errors.New("other processes keep taking the free loop device")
}

// Worn reports whether the disk should be dropped instead of emptied.
func (d *Disk) Worn() bool {
	var inside unix.Statfs_t
	var outside unix.Stat_t
	if unix.Fstatfs(d.mount, &inside) != nil || unix.Fstat(int(d.backing.Fd()), &outside) != nil {
		return true
	}
	return outside.Blocks*512 > wornBytes || inside.Files-inside.Ffree > wornFiles
}

// Close lets go of the disk. It is freed once the guest has let go too.
func (d *Disk) Close() {
	wire.CloseAll(d.mount)
	_ = d.backing.Close()
}
