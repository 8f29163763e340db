//go:build linux

package statedir

import (
	"errors"
	"fmt"
	"io/fs"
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

// InstallGuest copies the guest and returns the copy's path. An upgrade of the installed guest then
// does not change it under this process, and sandboxes may run it whatever its mode was.
//
// If the folder lets no program run, the copy goes into a tmpfs, which needs an UninstallGuest.
// Without mayMount, the source is then used in place.
func (d Dir) InstallGuest(source string, mayMount bool) (string, error) {
	program, err := os.ReadFile(source)
	if err != nil {
		return "", fmt.Errorf("read the guest: %w; build it with \"make build\" and keep it beside this program", err)
	}
	if err := d.UninstallGuest(); err != nil {
		return "", err
	}
	dir := d.Path()
	if Noexec(dir) {
		if !mayMount {
			return filepath.Abs(source)
		}
		dir = d.programsMount()
		if err := os.Mkdir(dir, 0o700); err != nil {
			return "", err
		}
		if err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700"); err != nil {
			return "", fmt.Errorf("%s is mounted noexec, and a tmpfs for the guest cannot be mounted there: %w; choose another folder with --dir", d, err)
		}
	}
	guest := filepath.Join(dir, runner.GuestName)
	return guest, hostfs.WriteFile(guest, 0o755, program)
}

// UninstallGuest removes the tmpfs of InstallGuest, if there is one. That harms no session, since
// each has its own mount of the guest.
func (d Dir) UninstallGuest() error {
	_, err := os.Stat(d.programsMount())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := mount.UnmountAll(d.programsMount(), unix.MNT_DETACH); err != nil {
		return err
	}
	return os.RemoveAll(d.programsMount())
}

func (d Dir) programsMount() string { return filepath.Join(d.Path(), "programs") }
