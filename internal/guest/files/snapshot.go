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

// layerWriter turns an overlay's upper folder into entries.
type layerWriter struct {
	out io.Writer
	// linked has the first path of each file with several.
	linked map[uint64]string
	buffer []byte
}

func snapshot(ctx context.Context, upper string, out io.Writer) error {
	top, err := lookUp(upper, ".", true)
	if err != nil {
		return err
	}
	if err := wire.WriteEntry(out, wire.Entry{Kind: wire.KindLayer, V: layerVersion}); err != nil {
		return err
	}
	w := layerWriter{out: out, linked: map[uint64]string{}, buffer: make([]byte, maxXattrBytes)}
	return walk(ctx, top, func(n node) error { return withName(n.full, w.add(n)) })
}

func (w layerWriter) add(n node) error {
	switch {
	case n.Fault != nil:
		return n.Fault
	case n.Kind == wire.KindDevice: // a cell can make no device but the overlay's own mark
		return wire.WriteEntry(w.out, wire.Entry{Kind: wire.KindDeleted, Path: n.Path})
	case n.Kind != wire.KindDir && n.stat.Nlink > 1:
		if first, seen := w.linked[n.stat.Ino]; seen {
			// It keeps the owner and mode, which an image's layer needs with each name.
			n.Kind, n.Target, n.Size = wire.KindHardLink, first, 0
			return wire.WriteEntry(w.out, n.Entry)
		}
		w.linked[n.stat.Ino] = n.Path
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
	n.Size = opened.Size
	if n.stat.Blocks*512 >= n.Size {
		n.Length = n.Size
		return send(w.out, n.Entry, file)
	}
	if err := wire.WriteEntry(w.out, n.Entry); err != nil {
		return err
	}
	return w.addExtents(file)
}

func (w layerWriter) addExtents(file *os.File) error {
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			err = send(w.out, wire.Entry{Kind: wire.KindExtent, Offset: start, Length: end - start}, file)
		}
		if err != nil {
			return err
		}
	}
}

// readXattrs keeps the attributes that a cell can set, and reads the overlay's own.
func (w layerWriter) readXattrs(n *node) error {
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
