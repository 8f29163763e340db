//go:build linux

package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	continuity "github.com/containerd/continuity/fs"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/hostids"
)

// runtimeFiles are those of /etc that Docker also supplies, whatever the image has.
var runtimeFiles = map[string]string{
	"hostname":    runner.Hostname + "\n",
	"hosts":       "127.0.0.1\tlocalhost " + runner.Hostname + "\n::1\tlocalhost ip6-localhost ip6-loopback\n",
	"resolv.conf": "",
}

// remap commits a snapshot of an unpacked image that a read-only sandbox can
// start from: it has every mount point, and its owners are the sandbox's ids.
func (s *Store) remap(ctx context.Context, name, parent string, labels map[string]string) error {
	key := name + "-remap"
	dir := filepath.Join(s.remapDir(), name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	defer os.Remove(dir)
	if err := ignoreNotFound(s.snapshots.Remove(ctx, key)); err != nil {
		return err
	}
	mounts, err := s.snapshots.Prepare(ctx, key, parent)
	if err != nil {
		return err
	}
	if err := mount.All(mounts, dir); err != nil {
		return fmt.Errorf("mount the image: %w", err)
	}
	err = addRuntimeFiles(dir)
	if err == nil {
		err = shiftOwners(ctx, dir)
	}
	if err := errors.Join(err, mount.UnmountAll(dir, unix.MNT_DETACH)); err != nil {
		return fmt.Errorf("prepare the image's files: %w", err)
	}
	return s.snapshots.Commit(ctx, name, key, snapshots.WithLabels(labels))
}

func (s *Store) remapDir() string { return filepath.Join(s.dir, "remap") }

// UnmountLeftovers undoes what a crash in the middle of a Load leaves. No load may be under way.
func (s *Store) UnmountLeftovers() error {
	entries, err := os.ReadDir(s.remapDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		dir := filepath.Join(s.remapDir(), entry.Name())
		err = errors.Join(err, mount.UnmountAll(dir, unix.MNT_DETACH), os.Remove(dir))
	}
	return err
}

// addRuntimeFiles adds the mount points and runtimeFiles. It works through an os.Root, so no link of
// the image leads to the host.
func addRuntimeFiles(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, name := range []string{"proc", "dev", "sys", strings.TrimPrefix(wire.Home, "/")} {
		if err := root.RemoveAll(name); err != nil {
			return err
		}
		if err := root.Mkdir(name, 0o755); err != nil {
			return err
		}
	}
	for name, mode := range map[string]fs.FileMode{"etc": 0o755, "tmp": 0o777 | fs.ModeSticky} {
		if _, err := root.Lstat(name); errors.Is(err, fs.ErrNotExist) {
			if err := errors.Join(root.Mkdir(name, 0o755), root.Chmod(name, mode)); err != nil {
				return err
			}
		}
	}
	// Links are resolved as inside the image, where an absolute one is fine.
	etc, err := continuity.RootPath(dir, "etc")
	if err != nil {
		return err
	}
	for name, text := range runtimeFiles {
		name = filepath.Join(".", strings.TrimPrefix(etc, dir), name)
		if err := errors.Join(root.RemoveAll(name), root.WriteFile(name, []byte(text), 0o644), root.Chmod(name, 0o644)); err != nil {
			return err
		}
	}
	return root.Chmod(".", 0o755)
}

func shiftOwners(ctx context.Context, dir string) error {
	return filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		if hostids.IsMapped(stat.Uid) && hostids.IsMapped(stat.Gid) {
			return nil // done with its layer, or under another name
		}
		if err := os.Lchown(path, int(hostids.ToHost(stat.Uid)), int(hostids.ToHost(stat.Gid))); err != nil {
			return err
		}
		if info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 && info.Mode()&fs.ModeSymlink == 0 {
			return os.Chmod(path, info.Mode()) // chown cleared those bits
		}
		return nil
	})
}
