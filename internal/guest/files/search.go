//go:build linux

package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// entryOverhead is more than an entry takes besides its texts.
const entryOverhead = 256

// results writes entries until they reach a bound.
type results struct {
	out                         io.Writer
	limit, found, failed, bytes int
	// clipped says that something was left out.
	clipped bool
}

func (r *results) add(entry wire.Entry) error {
	size := entryOverhead + len(entry.Path) + len(entry.Target) + len(entry.Text)
	if entry.Fault == nil && r.found == r.limit || r.bytes+size > wire.MaxResultBytes {
		return errEnough
	}
	if entry.Fault != nil && r.failed >= r.limit {
		r.clipped = true
		return nil
	}
	if entry.Fault == nil {
		r.found++
	} else {
		r.failed++
	}
	r.bytes += size
	return wire.WriteEntry(r.out, entry)
}

func (r *results) fail(name string, err error) error {
	return r.add(wire.Entry{Path: name, Fault: fault(err)})
}

// matches holds a glob against a path below the top of a search, or, if the glob
// has no slash, against the path's last name.
func matches(glob, name string) bool {
	if glob == "" || name == "." {
		return false
	}
	glob = strings.TrimSuffix(glob, "/")
	if !strings.Contains(glob, "/") {
		name = path.Base(name)
	}
	return doublestar.MatchUnvalidated(strings.TrimPrefix(glob, "./"), name)
}

func search(ctx context.Context, g guard, name string, call *wire.Search, out io.Writer) error {
	top, err := g.lookUp(name, true)
	if err != nil {
		return err
	}
	r := &results{out: out, limit: call.Limit}
	switch {
	case call.Regexp != "":
		err = r.grep(ctx, top, call)
	case top.Kind != wire.KindDir:
		err = unix.ENOTDIR
	case call.Glob != "":
		err = r.glob(ctx, top, call)
	default:
		err = r.list(ctx, top, call)
	}
	stopped := errors.Is(err, errEnough) || ctx.Err() != nil
	if err != nil && !stopped {
		return err
	}
	return wire.WriteEntry(out, wire.Entry{Kind: wire.KindEnd, Clipped: stopped || r.clipped})
}

// list goes level by level, so that a bound costs the deepest files first.
func (r *results) list(ctx context.Context, top node, call *wire.Search) error {
	level := []node{top}
	for depth := 0; depth < call.Depth && len(level) > 0; depth++ {
		var next []node
		for _, dir := range level {
			content, err := names(dir.full)
			if err != nil && depth > 0 {
				err = r.fail(dir.Path, err)
			}
			if err != nil {
				return err
			}
			for _, name := range content {
				child, there := dir.child(name)
				if !there || matches(call.Exclude, child.Path) {
					continue
				}
				if err := errors.Join(ctx.Err(), r.add(child.Entry)); err != nil {
					return err
				}
				if child.Kind == wire.KindDir {
					next = append(next, child)
				}
			}
		}
		level = next
	}
	return nil
}

func (r *results) glob(ctx context.Context, top node, call *wire.Search) error {
	if err := unix.Faccessat2(unix.AT_FDCWD, top.full, unix.X_OK, unix.AT_EACCESS); err != nil {
		return err
	}
	// A glob can reach a path in several ways.
	found, unread := map[string]bool{".": true}, map[string]bool{}
	files := tree{ctx: ctx, guard: top.guard, dir: top.full, exclude: call.Exclude, unread: func(name string, err error) {
		if !unread[name] && !r.clipped {
			unread[name] = true
			r.clipped = r.fail(name, err) != nil || r.clipped
		}
	}}
	return doublestar.GlobWalk(files, call.Glob, func(name string, _ fs.DirEntry) error {
		n, there := top.child(name)
		if !there || found[n.Path] || matches(call.Exclude, n.Path) {
			return nil
		}
		found[n.Path] = true
		return r.add(n.Entry)
	}, doublestar.WithNoFollow())
}
