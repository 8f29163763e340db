//go:build linux

package files

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/pathrule"
)

var errRoot = &wire.FileFault{Problem: wire.Denied, Reason: "the root folder cannot be moved, replaced or removed"}

// changeable refuses the folders on which the cell has other file systems. What
// was put there would be seen by no process, and removing one would unmount it.
func changeable(full string) error {
	switch top, _, _ := strings.Cut(full[1:], "/"); top {
	case "dev", "proc", "sys":
		return &wire.FileFault{Problem: wire.Unsafe, Reason: "file calls do not reach /" + top}
	}
	return nil
}

// locate returns a path that is to be changed without links among its folders,
// and the nearest of those that exists.
func locate(name string) (full, nearest string, err error) {
	for dir, rest := path.Dir(name), path.Base(name); ; dir, rest = path.Dir(dir), path.Join(path.Base(dir), rest) {
		nearest, err = filepath.EvalSymlinks(dir)
		if err == nil {
			full = path.Join(nearest, rest)
			return full, nearest, changeable(full)
		}
		if !errors.Is(err, unix.ENOENT) || dir == path.Dir(dir) {
			return "", "", err
		}
	}
}

// findChangeable looks at a file that is to leave its place.
func findChangeable(g guard, name string) (node, error) {
	full, _, err := g.locate(name, true, locate)
	if err == nil && full == "/" {
		err = errRoot
	}
	if err != nil {
		return node{}, err
	}
	return lookUp(full, ".", false)
}

func mkdir(g guard, name string, call *wire.Mkdir) (node, error) {
	full, _, err := g.locate(name, true, locateTarget)
	if err == nil {
		err = g.put(full, pathrule.File{Folder: true})
	}
	if err != nil {
		return node{}, err
	}
	if old, err := lookUp(full, ".", false); err == nil {
		if old.Kind != wire.KindDir {
			return node{}, unix.EEXIST
		}
		return old, nil
	}
	err = os.MkdirAll(full, 0o755)
	if err == nil && call.Mode != nil {
		err = chmodDir(full, *call.Mode&0o777, nil)
	}
	if err != nil {
		return node{}, err
	}
	return lookUp(full, ".", false)
}

func remove(ctx context.Context, g guard, name string, call *wire.Remove) (node, error) {
	return g.arrange(ctx, name, "", func(n node) error {
		if call.Recursive {
			return os.RemoveAll(n.full)
		}
		return os.Remove(n.full)
	})
}

func move(ctx context.Context, g guard, name string, call *wire.Move) (node, error) {
	to, _, unreached := g.locate(call.To, true, locate)
	if unreached != nil {
		to = ""
	}
	_, err := g.arrange(ctx, name, to, func(from node) error {
		err := unreached
		switch {
		case err != nil:
		case to == "/":
			err = errRoot
		case from.Kind == wire.KindDir && strings.HasPrefix(to, from.full+"/"):
			err = &wire.FileFault{Problem: wire.Invalid, Reason: "a folder cannot be moved into itself"}
		default:
			err = os.MkdirAll(path.Dir(to), 0o755)
			if err == nil {
				err = rename(from, to, call.Overwrite)
			}
		}
		if err != nil {
			cause := *fault(err)
			cause.Reason = "cannot move it to " + quote(call.To) + ": " + cause.Reason
			return &cause
		}
		return nil
	})
	if err != nil {
		return node{}, err
	}
	return lookUp(to, ".", false)
}

// rename moves a folder of the image piece by piece, as the overlay cannot rename it.
func rename(from node, to string, overwrite bool) error {
	flags := uint(unix.RENAME_NOREPLACE)
	if overwrite {
		flags = 0
	}
	err := unix.Renameat2(unix.AT_FDCWD, from.full, unix.AT_FDCWD, to, flags)
	if !errors.Is(err, unix.EXDEV) || from.Kind != wire.KindDir {
		return err
	}
	content, err := names(from.full)
	if err != nil {
		return err
	}
	if err := unix.Rmdir(to); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	if err := unix.Mkdir(to, 0o700); err != nil {
		return err
	}
	for _, name := range content {
		if child, there := from.child(name); there {
			if err := rename(child, path.Join(to, name), false); err != nil {
				return err
			}
		}
	}
	_ = unix.Lchown(to, int(from.UID), int(from.GID)) // only root can give a folder away
	return cmp.Or(chmodDir(to, from.Mode, &from.Entry), unix.Rmdir(from.full))
}
