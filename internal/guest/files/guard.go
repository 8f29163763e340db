//go:build linux

package files

import (
	"cmp"
	"context"
	"errors"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/pathrule"
)

// guard applies path rules, if it has any. It resolves links itself and judges
// the result. The kernel follows none on the call's mount, so one that a process
// slips in afterwards makes the call fail, and cannot lead it elsewhere.
type guard struct{ rules *pathrule.Rules }

// arranging keeps a file from arriving in a folder between its check and its move or removal.
var arranging sync.RWMutex

// stNoSymFollow is how statfs reports a mount with nosymfollow.
const stNoSymFollow = 0x2000

func (g guard) checkMount() error {
	var mount unix.Statfs_t
	if g.rules == nil || unix.Statfs("/", &mount) == nil && mount.Flags&stNoSymFollow != 0 {
		return nil
	}
	return &wire.FileFault{Problem: wire.Denied, Rule: "paths", Reason: "the template's path rules need a worker with Linux 5.14 or later"}
}

func (n *node) file() pathrule.File {
	return pathrule.File{Folder: n.Kind == wire.KindDir, Link: n.Kind == wire.KindSymlink, Mode: n.Mode}
}

// locate has find resolve a name, and judges the way there.
func (g guard) locate(name string, changing bool, find func(string) (string, string, error)) (full, nearest string, err error) {
	if g.rules == nil {
		return find(name)
	}
	if err := g.rules.Named(name, changing); err != nil {
		return "", "", err
	}
	full, nearest, err = find(name)
	if err != nil {
		return "", "", cmp.Or(g.rules.See(name, true), err)
	}
	return full, nearest, cmp.Or(g.rules.Followed(name, full), g.rules.See(full, true))
}

// lookUp describes a file that is to be read, or a folder that is to be searched.
func (g guard) lookUp(name string, follow bool) (node, error) {
	if g.rules == nil {
		return lookUp(name, ".", follow)
	}
	find := locate
	if follow {
		find = locateTarget
	}
	full, _, err := g.locate(name, false, find)
	if err != nil {
		return node{}, err
	}
	n, err := lookUp(full, ".", false)
	n.guard = g
	if err == nil {
		err = g.rules.See(full, n.Kind == wire.KindDir)
	}
	return n, err
}

// source returns the path to open in order to read a file.
func (g guard) source(name string) (string, error) {
	if g.rules == nil {
		return name, nil
	}
	n, err := g.lookUp(name, true)
	if err != nil {
		return "", err
	}
	return n.full, n.mustBeRegular()
}

func (g guard) hides(full string, folder bool) bool {
	return g.rules != nil && g.rules.See(full, folder) != nil
}

// put judges giving a file a path, in the place of whatever has it. A folder that is there stays.
func (g guard) put(full string, f pathrule.File) error {
	if g.rules == nil {
		return nil
	}
	switch old, err := lookUp(full, "", false); {
	case err != nil:
		return g.rules.Put(full, f)
	case f.Folder && old.Kind == wire.KindDir:
		return g.rules.See(full, true)
	default:
		return cmp.Or(g.rules.Put(full, f), g.rules.Take(full, old.file()))
	}
}

// exclusive reports whether a file that is put must be new.
func (g guard) exclusive() bool { return g.rules != nil && g.rules.NoOverwrite }

// replace renames a finished file to its path.
func (g guard) replace(unfinished, full string) error {
	arranging.RLock()
	defer arranging.RUnlock()
	if g.exclusive() {
		return unix.Renameat2(unix.AT_FDCWD, unfinished, unix.AT_FDCWD, full, unix.RENAME_NOREPLACE)
	}
	return unix.Rename(unfinished, full)
}

// arrange calls do if all of a tree may leave its place, for the path to unless that is empty.
func (g guard) arrange(ctx context.Context, name, to string, do func(top node) error) (node, error) {
	if g.rules != nil {
		arranging.Lock()
		defer arranging.Unlock()
	}
	top, err := findChangeable(g, name)
	if err == nil && g.rules != nil {
		err = walk(ctx, top, func(n node) error {
			if n.Fault != nil {
				return n.Fault
			}
			if err := g.rules.Take(n.full, n.file()); err != nil || to == "" {
				return err
			}
			return cmp.Or(g.rules.Put(path.Join(to, n.Path), n.file()), g.put(path.Join(to, n.Path), n.file()))
		})
	}
	if err != nil {
		return top, err
	}
	return top, do(top)
}

// Place returns the path, free of links, at which the rules let a job's file be
// written. The caller must follow no link in opening it.
func Place(rules *pathrule.Rules, name string, mode uint32) (string, error) {
	g := guard{rules}
	full, _, err := g.locate(name, true, locateTarget)
	if _, unreachable := errors.AsType[*wire.FileFault](err); unreachable {
		return "", unix.EXDEV // it is in /dev, /proc or /sys
	}
	if err != nil {
		return "", err
	}
	return full, g.put(full, pathrule.File{Mode: mode})
}
