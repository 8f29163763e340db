//go:build linux

package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/guest/wire"
)

var errEnough = errors.New("the search has reached its bound")

// tree is the files below a folder. Unlike os.DirFS it takes names that are not
// UTF-8, and it notes the folders that it could not read.
type tree struct {
	ctx     context.Context
	guard   guard
	dir     string
	unread  func(name string, err error)
	exclude string
}

func (t tree) Open(string) (fs.File, error) { return nil, errors.ErrUnsupported }

func (t tree) Stat(name string) (fs.FileInfo, error) {
	info, err := t.stat(name)
	return info, t.note(name, err)
}

func (t tree) stat(name string) (fs.FileInfo, error) {
	full, err := t.resolve(name)
	if err != nil {
		return nil, err
	}
	return os.Stat(full)
}

func (t tree) resolve(name string) (string, error) {
	if t.guard.rules == nil {
		return path.Join(t.dir, name), nil
	}
	n, err := t.guard.lookUp(path.Join(t.dir, name), true)
	return n.full, err
}

func (t tree) ReadDir(name string) ([]fs.DirEntry, error) {
	if err := t.ctx.Err(); err != nil {
		return nil, err
	}
	full, err := t.resolve(name)
	if err != nil {
		return nil, t.note(name, err)
	}
	// Without the flag, a pipe in the folder's place would block for ever.
	dir, err := os.OpenFile(full, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, t.note(name, err)
	}
	defer dir.Close()
	entries, err := dir.ReadDir(-1)
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool {
		return isUnfinished(e.Name()) || matches(t.exclude, path.Join(name, e.Name())) || t.guard.hides(path.Join(full, e.Name()), e.IsDir())
	})
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, t.note(name, err)
}

func (t tree) note(name string, err error) error {
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
		t.unread(name, err)
	}
	return err
}

func match(ctx context.Context, g guard, call *wire.Match, out io.Writer) error {
	found := wire.Matches{Unsearched: map[string]*wire.FileFault{}}
	dir, prefix, glob := call.Dir, "", path.Clean(call.Glob)
	if path.IsAbs(glob) {
		dir, prefix, glob = "/", "/", glob[1:]
	}
	files := tree{ctx: ctx, guard: g, dir: dir, unread: func(name string, err error) {
		if len(found.Unsearched) < call.Limit {
			found.Unsearched[prefix+name] = fault(err)
		} else {
			found.More = true
		}
	}}
	// A plain path matches itself, so that reading it says what is wrong with it.
	if _, err := os.Lstat(path.Join(dir, glob)); err == nil || !strings.ContainsAny(glob, `*?[{\`) {
		found.Paths = []string{prefix + glob}
	} else {
		err = doublestar.GlobWalk(files, glob, func(name string, _ fs.DirEntry) error {
			if info, err := files.stat(name); err == nil && info.IsDir() {
				return nil
			}
			if len(found.Paths) == call.Limit {
				return errEnough
			}
			found.Paths = append(found.Paths, prefix+name)
			return nil
		}, doublestar.WithNoFollow())
		found.More = found.More || err != nil || ctx.Err() != nil
	}
	_, err := out.Write(codec.MustMarshal(found))
	return err
}
