//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

// A disk is formatted anew instead of emptied once it has taken this much room
// on the host, or holds this many files.
const (
	wornBytes = 128 << 20
	wornFiles = 5000
)

// disk is a scratch file system of a fixed size: ext4 on a loop device on a
// sparse file. The file has no name and the mount has no place on the host.
type disk struct {
	id      int
	sizeMB  int64
	backing *os.File
	mount   int
	// used says that it has had a cell since it was last emptied.
	used bool
	// marked says that markOpaque has been over the files of that cell.
	marked bool
}

func newDisk(ctx context.Context, dir string, id int, sizeMB int64) (*disk, error) {
	backing, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("make a scratch disk: %w", err)
	}
	d := &disk{id: id, sizeMB: sizeMB, backing: backing}
	if err = format(ctx, backing, sizeMB); err == nil {
		d.mount, err = mountDetached(backing)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make a scratch disk of %d MiB: %w", sizeMB, err), backing.Close())
	}
	return d, nil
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
		"-E", fmt.Sprintf("lazy_itable_init=1,nodiscard,num_backup_sb=0,root_owner=%d:%d", hostRoot, hostRoot),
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
			if err = unix.IoctlLoopConfigure(int(loop.Fd()), &config); err == nil {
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

// worn reports whether the disk should be dropped instead of emptied.
func (d *disk) worn() bool {
	var inside unix.Statfs_t
	var outside unix.Stat_t
	if unix.Fstatfs(d.mount, &inside) != nil || unix.Fstat(int(d.backing.Fd()), &outside) != nil {
		return true
	}
	return outside.Blocks*512 > wornBytes || inside.Files-inside.Ffree > wornFiles
}

// unlessStarved refuses to blame a job for a failure while the host has no room
// left for its disk's file, so that writes within its limit can vanish. File
// systems keep a little back.
func unlessStarved(outcome runner.Outcome, dir string) error {
	const reserveBytes = 20 << 20
	var host unix.Statfs_t
	if outcome.Status == api.StatusFailed && unix.Statfs(dir, &host) == nil && host.Blocks != 0 && host.Bfree*uint64(host.Bsize) < reserveBytes {
		return errors.New("the machine's disk is full, which may be why the job failed")
	}
	return nil
}

// close lets go of the disk. It is freed once the guest has let go too.
func (d *disk) close() {
	wire.CloseAll(d.mount)
	_ = d.backing.Close()
}
