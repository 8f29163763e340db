//go:build linux

package files

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/pathrule"
)

var errOutside = &wire.FileFault{Problem: wire.Unsafe, Reason: "it is absolute, or has \"..\" in it"}

// unpacker saves entries below root, and never through a link.
type unpacker struct {
	guard guard
	root  string
	in    *wire.EntryReader
	// made has the new folders. Each gets the mode and time of its entry, if any,
	// at the end. A folder that was there before keeps its own.
	made   map[string]*wire.Entry
	buffer []byte
}

func unpack(g guard, name string, in *wire.EntryReader, out io.Writer) error {
	root, _, err := g.locate(name, true, locateTarget)
	if err == nil {
		err = g.put(root, pathrule.File{Folder: true})
	}
	if err != nil {
		return err
	}
	u := unpacker{guard: g, root: root, in: in, made: map[string]*wire.Entry{}, buffer: make([]byte, bufferBytes)}
	defer u.finish()
	if err := os.MkdirAll(path.Dir(root), 0o755); err != nil {
		return err
	}
	if err := u.mkdir(root); err != nil {
		return err
	}
	var failed []wire.Entry
	end := wire.Entry{Kind: wire.KindEnd}
	for !end.Clipped {
		entry, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if err := u.add(entry); err == nil {
			end.Size++
		} else {
			cause := fault(err)
			failed = append(failed, wire.Entry{Path: entry.Path, Fault: cause})
			end.Clipped = len(failed) == wire.MaxFailures || cause.Problem == wire.DiskFull
		}
	}
	for _, entry := range append(failed, end) {
		if err := wire.WriteEntry(out, entry); err != nil {
			return err
		}
	}
	return nil
}

func (u unpacker) add(entry wire.Entry) error {
	if entry.Fault != nil {
		return entry.Fault
	}
	linked := entry.Kind == wire.KindSymlink || entry.Kind == wire.KindHardLink
	full, err := u.place(entry.Path, pathrule.File{Folder: entry.Kind == wire.KindDir, Link: linked, Mode: entry.Mode})
	switch {
	case err != nil:
		return err
	case entry.Kind == wire.KindDir:
		err = u.mkdir(full)
		if _, made := u.made[full]; made {
			u.made[full] = &entry
		}
		return err
	case full == u.root:
		return unix.EISDIR
	case entry.Kind == wire.KindFile:
		return spool(path.Dir(full), u.in, u.buffer, func(file *os.File) error {
			_ = setTime(file.Name(), entry) // a time that the disk cannot hold is no reason to lose the file
			return install(u.guard, file, entry.Mode, full)
		})
	}
	link := unfinishedName(path.Dir(full))
	defer os.Remove(link)
	switch entry.Kind {
	case wire.KindSymlink:
		err = unix.Symlink(entry.Target, link)
		_ = setTime(link, entry)
	case wire.KindHardLink:
		var first string
		// Its new name could be used to change it.
		if first, err = u.place(entry.Target, pathrule.File{}); err == nil {
			err = unix.Link(first, link)
		}
	default:
		err = errNotRegular
	}
	if err != nil {
		return err
	}
	return u.guard.replace(link, full)
}

// place returns where a name belongs, and makes the folders on the way.
func (u unpacker) place(name string, f pathrule.File) (string, error) {
	if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return "", errOutside
	}
	full, dir := path.Join(u.root, name), u.root
	if err := cmp.Or(changeable(full), u.guard.put(full, f)); err != nil {
		return "", err
	}
	for part := range strings.SplitSeq(path.Dir(path.Clean(name)), "/") {
		dir = path.Join(dir, part)
		if err := u.mkdir(dir); err != nil {
			return "", err
		}
	}
	return full, nil
}

func (u unpacker) mkdir(full string) error {
	old, err := lookUp(full, "", false)
	if errors.Is(err, unix.ENOENT) {
		err = unix.Mkdir(full, 0o755)
		if err == nil {
			u.made[full] = nil
			return nil
		}
		if errors.Is(err, unix.EEXIST) { // another call was faster
			old, err = lookUp(full, "", false)
		}
	}
	switch {
	case err != nil || old.Kind == wire.KindDir:
		return err
	case old.Kind == wire.KindSymlink:
		return &wire.FileFault{Problem: wire.Unsafe, Reason: "nothing is saved through the link " + quote(full)}
	}
	return unix.ENOTDIR
}

// finish goes from the inside out, since a mode can close a folder. It fails only
// for a folder that a process has taken away.
func (u unpacker) finish() {
	for _, full := range slices.Backward(slices.Sorted(maps.Keys(u.made))) {
		if entry := u.made[full]; entry != nil {
			_ = chmodDir(full, entry.Mode&0o777, entry)
		}
	}
}
