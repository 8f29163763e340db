//go:build linux

package process

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sandq/sandq/internal/retry"
)

// predecessorWait is how long a session that wakes waits for its last sandbox to go.
const predecessorWait = 5 * time.Second

// A session's files have a path that comes from its tenant and id, and so is the same after each wake. Otherwise
// all that has the path in it, such as a Python virtual environment, would break.
//
// They belong to the sandbox that has a link to them, and no folder of its own. One rename passes them
// either way, so a sandbox that is removed late never takes the files of its successor.

func (f *folder) ownDir() string { return filepath.Join(f.dir.Sandbox(f.id), "cell") }
func (f *folder) link() string   { return f.ownDir() + "-moved" }

// movedTo returns "" unless the sandbox has a session's folder.
func (f *folder) movedTo() string {
	target, _ := os.Readlink(f.link()) // most sandboxes have none
	if _, err := os.Lstat(f.ownDir()); !errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return target
}

// Dedicate leaves the files where they are if the session's last sandbox does not go in time.
func (f *folder) Dedicate(ctx context.Context, ref string) error {
	named := f.dir.NamedFolder(ref)
	if err := errors.Join(os.MkdirAll(filepath.Dir(named), 0o700), os.Symlink(named, f.link())); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, predecessorWait)
	defer cancel()
	err := os.Rename(f.ownDir(), named)
	for errors.Is(err, fs.ErrExist) {
		if !retry.Sleep(ctx, 10*time.Millisecond) {
			return os.Remove(f.link())
		}
		err = os.Rename(f.ownDir(), named)
	}
	f.image = hostImage(f.Folder())
	return err
}

// moveBack undoes Dedicate. It is safe to repeat.
func (f *folder) moveBack() error {
	if named := f.movedTo(); named != "" {
		_ = os.Chmod(named, 0o700) // a job may have closed it, and the rename says if that matters
		if err := os.Rename(named, f.ownDir()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.RemoveAll(f.link())
}
