//go:build linux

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

func mountDetached(devicePath string) (int, error) {
	config, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("open ext4: %w", err)
	}
	defer wire.CloseAll(config)
	err = errors.Join(
		unix.FsconfigSetString(config, "source", devicePath),
		unix.FsconfigSetFlag(config, "nobarrier"),
		unix.FsconfigSetFlag(config, "noinit_itable"),
		unix.FsconfigCreate(config))
	if err != nil {
		return -1, fmt.Errorf("mount %s: %w", devicePath, err)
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
