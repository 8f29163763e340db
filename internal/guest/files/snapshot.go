//go:build linux

package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

const (
	layerVersion = 1
	// maxXattrBytes is the kernel's bound on a value, and on the list of names.
	maxXattrBytes = 64 << 10
)

var (
	errChanged = &wire.FileFault{Problem: wire.Changed, Reason: "files changed while they were being read"}
	errInImage = &wire.FileFault{Problem: wire.Unreadable, Reason: "a folder or file of the image has been renamed, or changed in a way that cannot be saved"}
)

// fileID is the same for all the names of a file.
type fileID struct{ device, inode uint64 }

func (n *node) id() fileID { return fileID{n.stat.Dev, n.stat.Ino} }

// layerWriter turns an overlay's upper folder, or a plain folder, into entries.
type layerWriter struct {
	from source
	out  io.Writer
	// linked has the first path of each file with several.
	linked map[fileID]string
	buffer []byte
	// stamped says that segments have stamps. Each file's writes are then completed before it is read, so
	// that any later one changes its stamp.
	stamped bool
	// changed says that a file has gone or shrunk since it was found.
	changed bool
	// spoiled says that what was written of the present file may not be what its stamp stands for.
	spoiled bool
}

// snapshot writes the entries in segments unless segments is nil.
func snapshot(ctx context.Context, from source, segments *wire.Segments, out io.Writer) error {
	top, err := lookUp(from.root, ".", true)
	if err != nil {
		return err
	}
	top.budget = from.budget
	w := &layerWriter{from: from, out: out, linked: map[fileID]string{}, buffer: make([]byte, maxXattrBytes)}
	add, finish := w.write, func() error { return nil }
	if segments != nil {
		w.stamped = from.showsAllChanges()
		s := newSegmenter(out, segments.Known, w.stamped, w.write)
		add, finish = s.add, s.endSegment
	}
	if err := add(node{Entry: from.opening()}); err != nil {
		return err
	}
	err = walk(ctx, top, func(n node) error {
		if slices.Contains(from.mountPoints, n.Path) {
			return fs.SkipDir
		}
		return add(w.classify(n))
	})
	if err != nil {
		return err
	}
	if err := finish(); err != nil || !w.changed {
		return err
	}
	return errChanged
}

// classify finds the files that stand for a deletion, or are another name of an earlier one.
func (w *layerWriter) classify(n node) node {
	switch {
	case n.Fault != nil:
	case n.Kind == wire.KindDevice: // a cell can make no device but the overlay's own mark
		n.Entry = wire.Entry{Kind: wire.KindDeleted, Path: n.Path}
	case n.Kind != wire.KindDir && n.stat.Nlink > 1:
		if first, seen := w.linked[n.id()]; seen {
			// It keeps the owner and mode, which an image's layer needs with each name.
			n.Kind, n.Target, n.Size = wire.KindHardLink, first, 0
		} else if n.budget.spend(n.Path) {
			w.linked[n.id()] = n.Path
		} else {
			n.Fault = errTooManyNames
		}
	}
	return n
}

// write goes on after a file that has gone, since all other segments are still of use. The file's own is
// not: if only a folder above it was moved, it can come back with the same stamp.
func (w *layerWriter) write(n node) error {
	w.spoiled = false
	err := w.writeEntries(n)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EISDIR) {
		w.noteChange()
		err = nil
	}
	if err == nil && w.spoiled && w.stamped {
		err = wire.WriteEntry(w.out, wire.Entry{Kind: wire.KindSpoiled})
	}
	return withName(n.full, err)
}

func (w *layerWriter) noteChange() { w.changed, w.spoiled = true, true }

func (w *layerWriter) writeEntries(n node) error {
	switch {
	case n.Fault != nil:
		return n.Fault
	case n.Kind == wire.KindLayer || n.Kind == wire.KindDeleted || n.Kind == wire.KindHardLink:
		return wire.WriteEntry(w.out, n.Entry)
	}
	if err := w.readXattrs(&n); err != nil {
		return err
	}
	if n.Kind != wire.KindFile {
		return wire.WriteEntry(w.out, n.Entry)
	}
	file, opened, err := openRegular(n.full, os.O_RDONLY|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer file.Close()
	if w.stamped {
		w.spoiled = settleWrites(file) != nil || opened.id() != n.id()
	}
	n.Size = opened.Size
	if n.stat.Blocks*512 >= n.Size {
		n.Length = n.Size
		return w.send(n.Entry, file)
	}
	if err := wire.WriteEntry(w.out, n.Entry); err != nil {
		return err
	}
	return w.addExtents(file)
}

// settleWrites deals with the two ways in which a file can change later than its ctime says. A write sets
// that as it begins, and the seek waits for its end. A write to mapped memory sets it only if the page is
// clean, and the sync cleans all pages.
func settleWrites(file *os.File) error {
	_, _ = file.Seek(0, unix.SEEK_DATA) // it fails for a file without data
	return unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
}

// send fills up with zeros a file that has shrunk, so that the entries after it can still be read.
func (w *layerWriter) send(entry wire.Entry, file *os.File) error {
	return send(w.out, entry, paddedFile{file, w.noteChange})
}

type paddedFile struct {
	file   *os.File
	padded func()
}

func (f paddedFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.file.ReadAt(p, offset)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	clear(p[n:])
	f.padded()
	return len(p), nil
}

func (w *layerWriter) addExtents(file *os.File) error {
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			err = w.send(wire.Entry{Kind: wire.KindExtent, Offset: start, Length: end - start}, file)
		}
		if err != nil {
			return err
		}
	}
}

// readXattrs keeps the attributes that a cell can set, and reads the overlay's own.
func (w *layerWriter) readXattrs(n *node) error {
	size, err := unix.Llistxattr(n.full, w.buffer)
	if errors.Is(err, unix.ENOTSUP) {
		return nil
	}
	if err != nil {
		return err
	}
	for name := range strings.SplitSeq(string(w.buffer[:size]), "\x00") {
		mark, isMark := strings.CutPrefix(name, w.from.overlayPrefix)
		isMark = isMark && !w.from.isFolder()
		if !isMark && !strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "system.posix_acl_") && name != "security.capability" {
			continue
		}
		size, err = unix.Lgetxattr(n.full, name, w.buffer)
		if err != nil {
			return err
		}
		value := string(w.buffer[:size])
		if isMark {
			if mark == "redirect" || mark == "metacopy" { // the content is still the image's
				return errInImage
			}
			n.Opaque = n.Opaque || mark == "opaque" && value == "y"
			continue
		}
		if n.Xattrs == nil {
			n.Xattrs = map[string][]byte{}
		}
		n.Xattrs[name] = []byte(value)
	}
	return nil
}
