//go:build linux

package files

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/guest/wire"
)

// restorer applies a layer's entries to the files of its image.
type restorer struct {
	root string
	in   *wire.EntryReader
	// setsOwners is false where all files are those of one user, who can give them to no other.
	setsOwners bool
	// open is the last entry and the folders around it. Each gets its owner, mode
	// and time once nothing more will be put in it.
	open   []wire.Entry
	buffer []byte
}

func restore(to source, in *wire.EntryReader) error {
	first, err := in.Next()
	if err != nil || first.Kind != wire.KindLayer {
		return errors.New("it is not a snapshot")
	}
	if err := codec.CheckVersion("it", first.V, layerVersion); err != nil {
		return err
	}
	if first.Text != to.opening().Text {
		return errors.New("files cannot pass between the runtime process and any other")
	}
	r := restorer{root: to.root, in: in, setsOwners: !to.isFolder() || os.Geteuid() == 0, buffer: make([]byte, bufferBytes)}
	for {
		entry, err := in.Next()
		switch {
		case errors.Is(err, io.EOF):
			return r.leave(func(string) bool { return false })
		case err != nil:
		case entry.Kind == wire.KindExtent && len(r.open) > 0:
			name := r.open[len(r.open)-1].Path
			err = withName("/"+name, r.write(path.Join(r.root, name), 0, entry))
		default:
			if err = r.leave(func(dir string) bool { return dir == "." || strings.HasPrefix(entry.Path, dir+"/") }); err == nil {
				err = withName("/"+entry.Path, r.add(entry))
			}
		}
		if err != nil {
			return err
		}
	}
}

func (r *restorer) add(entry wire.Entry) error {
	full := path.Join(r.root, entry.Path)
	old, err := lookUp(full, "", false)
	merged := err == nil && entry.Kind == wire.KindDir && old.Kind == wire.KindDir && !entry.Opaque
	if err == nil && !merged {
		if err := os.RemoveAll(full); err != nil {
			return err
		}
	}
	switch entry.Kind {
	case wire.KindDeleted:
		return nil
	case wire.KindHardLink:
		return unix.Link(path.Join(r.root, entry.Target), full)
	case wire.KindDir:
		if !merged {
			err = unix.Mkdir(full, 0o700)
		}
	case wire.KindFile:
		err = r.write(full, os.O_CREATE|os.O_EXCL, entry)
	case wire.KindSymlink:
		err = unix.Symlink(entry.Target, full)
	case wire.KindPipe:
		err = unix.Mknod(full, unix.S_IFIFO, 0)
	case wire.KindSocket:
		err = unix.Mknod(full, unix.S_IFSOCK, 0)
	default:
		err = fmt.Errorf("its kind %.20q is unknown", entry.Kind)
	}
	r.open = append(r.open, entry)
	return err
}

func (r *restorer) write(full string, flags int, entry wire.Entry) error {
	file, err := os.OpenFile(full, os.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|flags, 0o600)
	if err != nil {
		return err
	}
	if entry.Size > entry.Length {
		err = file.Truncate(entry.Size)
	} else {
		_, err = file.Seek(entry.Offset, io.SeekStart)
	}
	return cmp.Or(err, fill(file, r.in, r.buffer), file.Close())
}

// leave finishes open entries, from the innermost to the first that stays.
func (r *restorer) leave(stays func(dir string) bool) error {
	for last := len(r.open) - 1; last >= 0 && !stays(r.open[last].Path); last-- {
		entry := r.open[last]
		if err := r.setAttributes(path.Join(r.root, entry.Path), entry); err != nil {
			return withName("/"+entry.Path, err)
		}
		r.open = r.open[:last]
	}
	return nil
}

// setAttributes sets the owner first, since that clears the set-id bits and capabilities.
func (r *restorer) setAttributes(full string, entry wire.Entry) (err error) {
	if r.setsOwners {
		err = unix.Lchown(full, int(entry.UID), int(entry.GID))
	}
	for name, value := range entry.Xattrs {
		err = cmp.Or(err, unix.Lsetxattr(full, name, value, 0))
	}
	if entry.Kind != wire.KindSymlink {
		err = cmp.Or(err, unix.Chmod(full, entry.Mode))
	}
	return cmp.Or(err, setTime(full, entry))
}
