//go:build linux

package cells

import (
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// mountStepRoot returns a detached mount for a later step of a job: an overlay of
// the step's disk on the files that the first step left on base, and on the image.
//
// The job's own folders are in a lower layer there. An overlay can rename those
// only with redirect_dir, which only the host's root may ask for, and not the guest.
func mountStepRoot(sandboxMounts *os.File, base, step *cellDisk) (root int, err error) {
	err = inMountNamespace(sandboxMounts, func() error {
		lower, dir := wire.DiskDir(base.id)+"/upper", wire.DiskDir(step.id)
		if !base.opaqueMarked {
			if err := markOpaque(lower, "/"); err != nil {
				return err
			}
			base.opaqueMarked = true
		}
		if err := createAsOwnerOf(dir); err != nil {
			return err
		}
		root, err = mountOverlay(map[string]string{
			"lowerdir": lower + ":/", "upperdir": dir + "/upper", "workdir": dir + "/work",
			"redirect_dir": "on", "index": "off", "metacopy": "off",
		})
		return err
	})
	return root, err
}

// markOpaque repeats the marks of the guest's overlay on folders that replace the
// image's, under the name that a privileged overlay reads. It visits only folders
// that the image has too, and follows no link.
func markOpaque(layer, dir string) error {
	var mark [1]byte
	if n, _ := unix.Lgetxattr(layer+dir, "user.overlay.opaque", mark[:]); n == 1 && mark[0] == 'y' {
		return unix.Lsetxattr(layer+dir, "trusted.overlay.opaque", mark[:], 0)
	}
	entries, err := os.ReadDir(layer + dir)
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		name := path.Join(dir, entry.Name())
		// The sandbox has its own mounts at wire.Home, where the image has nothing.
		if below, absent := os.Lstat(name); absent == nil && below.IsDir() && name != wire.Home {
			err = errors.Join(err, markOpaque(layer, name))
		}
	}
	return err
}

// createAsOwnerOf has this thread create files as the owner of dir, and keeps its
// privileges. An overlay makes its own files as its mounter, and the guest must be able to remove them.
func createAsOwnerOf(dir string) error {
	var owner unix.Stat_t
	var capabilities [2]unix.CapUserData
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	if err := errors.Join(unix.Stat(dir, &owner), unix.Capget(header, &capabilities[0])); err != nil {
		return err
	}
	return errors.Join(unix.Setfsgid(int(owner.Gid)), unix.Setfsuid(int(owner.Uid)), unix.Capset(header, &capabilities[0]))
}

func mountOverlay(options map[string]string) (int, error) {
	config, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer wire.CloseAll(config)
	for name, value := range options {
		err = errors.Join(err, unix.FsconfigSetString(config, name, value))
	}
	err = errors.Join(err, unix.FsconfigSetString(config, "source", "overlay"), unix.FsconfigSetFlag(config, "volatile"))
	if err == nil {
		err = unix.FsconfigCreate(config)
	}
	if err != nil {
		return -1, fmt.Errorf("mount an overlay: %w", err)
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NODEV)
}

// inMountNamespace runs work on a thread that has another mount namespace and keeps
// this process's privileges. The thread ends with the work.
func inMountNamespace(namespace *os.File, work func() error) error {
	done := make(chan error)
	var enter func()
	enter = func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// Go never ends the first thread, and /proc/self shows its mounts. While this
			// goroutine holds that thread, another cannot land on it.
			defer runtime.UnlockOSThread()
			var other sync.WaitGroup
			other.Go(enter)
			other.Wait()
			return
		}
		err := unix.Unshare(unix.CLONE_FS)
		if err == nil {
			err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS)
		}
		if err == nil {
			err = work()
		}
		done <- err
	}
	go enter()
	return <-done
}
