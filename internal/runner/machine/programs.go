//go:build linux

package machine

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/mount"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/runner"
)

// Noexec reports whether the mount that has a path, or would have it, lets no program run.
func Noexec(path string) bool {
	var stat unix.Statfs_t
	for unix.Statfs(path, &stat) != nil && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return stat.Flags&unix.ST_NOEXEC != 0
}

// installGuest copies the guest, so that an upgrade of the installed one does
// not change it under this process, and so that sandboxes may run it whatever
// its mode was. If the worker's folder lets no program run, the copy is in a tmpfs.
func (r *Machine) installGuest(source string) error {
	program, err := os.ReadFile(source)
	if err != nil {
		return fmt.Errorf("read the guest: %w; build it with \"make build\" and keep it beside this program", err)
	}
	if err := r.unmountPrograms(); err != nil {
		return err
	}
	r.guest = filepath.Join(r.dir, runner.GuestName)
	if Noexec(r.dir) {
		if r.process { // it may not be root
			r.guest, err = filepath.Abs(source)
			return err
		}
		if err := os.Mkdir(r.programsMount(), 0o700); err != nil {
			return err
		}
		if err := unix.Mount("tmpfs", r.programsMount(), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700"); err != nil {
			return fmt.Errorf("%s is mounted noexec, and a tmpfs for the guest cannot be mounted there: %w; choose another folder with --dir", r.dir, err)
		}
		r.guest = filepath.Join(r.programsMount(), runner.GuestName)
	}
	return hostfs.WriteFile(r.guest, 0o755, program)
}

func (r *Machine) guestPath() string     { return r.guest }
func (r *Machine) programsMount() string { return filepath.Join(r.dir, "programs") }

// unmountPrograms harms no session, since each has its own mount of the guest.
func (r *Machine) unmountPrograms() error {
	if _, err := os.Stat(r.programsMount()); err != nil {
		return unlessAbsent(err)
	}
	if err := mount.UnmountAll(r.programsMount(), unix.MNT_DETACH); err != nil {
		return err
	}
	return os.RemoveAll(r.programsMount())
}
