//go:build linux

package files

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

const (
	layerVersion = 1
	// maxXattrBytes is the kernel's bound on a value, and on the list of names.
	maxXattrBytes = 64 << 10
)

var errChanged = &wire.FileFault{Problem: wire.Changed, Reason: "files changed while they were being read"}

// layerWriter turns an overlay's upper folder into entries.
type layerWriter struct {
	out io.Writer
	// linked has the first path of each file with several.
	linked map[uint64]string
	buffer []byte
	// settle has each file's writes completed before it is read, so that any later one changes its stamp.
	settle bool
	// changed says that a file has gone or shrunk since it was found.
	changed bool
}

// snapshot writes the entries in segments unless segments is nil.
func snapshot(ctx context.Context, upper string, segments *wire.Segments, out io.Writer) error {
	top, err := lookUp(upper, ".", true)
	if err != nil {
		return err
	}
	w := &layerWriter{out: out, linked: map[uint64]string{}, buffer: make([]byte, maxXattrBytes), settle: segments != nil}
	add, finish := w.write, func() error { return nil }
	if segments != nil {
		s := newSegmenter(out, segments.Known, w.write)
		add, finish = s.add, s.endSegment
	}
	if err := add(node{Entry: wire.Entry{Kind: wire.KindLayer, V: layerVersion}}); err != nil {
		return err
	}
	if err := walk(ctx, top, func(n node) error { return add(w.classify(n)) }); err != nil {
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
		if first, seen := w.linked[n.stat.Ino]; seen {
			// It keeps the owner and mode, which an image's layer needs with each name.
			n.Kind, n.Target, n.Size = wire.KindHardLink, first, 0
		} else {
			w.linked[n.stat.Ino] = n.Path
		}
	}
	return n
}

// write goes on after a file that has gone, since the segments of all others are still of use.
func (w *layerWriter) write(n node) error {
	err := w.writeEntries(n)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		w.changed = true
		return nil
	}
	return withName(n.full, err)
}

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
	file, opened, err := openRegular(n.full, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	if w.settle {
		settleWrites(file)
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
func settleWrites(file *os.File) {
	_, _ = file.Seek(0, unix.SEEK_DATA) // it fails for a file without data
	_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
}

// send fills up with zeros a file that has shrunk, so that the entries after it can still be read.
func (w *layerWriter) send(entry wire.Entry, file *os.File) error {
	return send(w.out, entry, paddedFile{file, &w.changed})
}

type paddedFile struct {
	file   *os.File
	padded *bool
}

func (f paddedFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.file.ReadAt(p, offset)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	clear(p[n:])
	*f.padded = true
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
	if err != nil {
		return err
	}
	for name := range strings.SplitSeq(string(w.buffer[:size]), "\x00") {
		if !strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "system.posix_acl_") && name != "security.capability" {
			continue
		}
		size, err = unix.Lgetxattr(n.full, name, w.buffer)
		if err != nil {
			return err
		}
		value := string(w.buffer[:size])
		if own, found := strings.CutPrefix(name, "user.overlay."); found {
			n.Opaque = n.Opaque || own == "opaque" && value == "y"
			continue
		}
		if n.Xattrs == nil {
			n.Xattrs = map[string][]byte{}
		}
		n.Xattrs[name] = []byte(value)
	}
	return nil
}
