//go:build linux

package guestfiles

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMark     = whiteoutPrefix + whiteoutPrefix + ".opq"
)

// Layer implements runner.Files.
func (f Files) Layer(ctx context.Context, w io.Writer) error {
	packer, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(runner.ZstdWindow))
	if err != nil {
		return err
	}
	limit := 2*f.cell.DiskMB<<20 + maxListBytes
	_, err = f.call(ctx, &wire.FileCall{Snapshot: true}, "the layer", nil, func(r io.Reader) error {
		l := layerWriter{tar: tar.NewWriter(packer), bytesLeft: f.cell.DiskMB << 20}
		return l.convert(wire.ReadEntries(io.LimitReader(r, limit)))
	})
	return errors.Join(err, packer.Close())
}

// layerWriter turns the entries of a snapshot into a layer.
type layerWriter struct {
	tar *tar.Writer
	// bytesLeft counts files at their full size, since a layer has no holes.
	bytesLeft int64
	// size and written are those of the last file.
	size, written int64
}

func (l *layerWriter) convert(in *wire.EntryReader) error {
	for {
		entry, err := in.Next()
		switch {
		case errors.Is(err, io.EOF):
			return errors.Join(l.fill(l.size), l.tar.Close())
		case err != nil:
			return err
		case entry.Kind != wire.KindExtent:
			err = l.fill(l.size)
			if err == nil {
				err = l.begin(entry)
			}
		default:
			err = l.fill(entry.Offset)
		}
		if err == nil {
			_, err = io.Copy(l.tar, in)
			l.written += entry.Length
		}
		if err != nil {
			return fmt.Errorf("add /%.200s to the layer: %w", entry.Path, err)
		}
	}
}

// fill writes out a hole.
func (l *layerWriter) fill(end int64) error {
	for zeros := make([]byte, max(min(end-l.written, 64<<10), 0)); l.written < end; {
		n, err := l.tar.Write(zeros[:min(int64(len(zeros)), end-l.written)])
		l.written += int64(n)
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *layerWriter) begin(entry wire.Entry) error {
	l.size, l.written = 0, 0
	if entry.Kind == wire.KindLayer || entry.Kind == wire.KindSocket || entry.Path == "." {
		return nil
	}
	dir, name := path.Split(entry.Path)
	if strings.HasPrefix(name, whiteoutPrefix) {
		return errors.New("a name that starts with " + whiteoutPrefix + " means a deletion there")
	}
	header := &tar.Header{
		Name: entry.Path, Linkname: entry.Target, Mode: int64(entry.Mode & 0o7777), Uid: int(entry.UID), Gid: int(entry.GID),
		ModTime: time.Unix(entry.Seconds, entry.Nanos), Format: tar.FormatPAX, PAXRecords: map[string]string{},
	}
	for key, value := range entry.Xattrs {
		if strings.HasPrefix(key, "user.") { // the others hold ids of the sandbox
			header.PAXRecords["SCHILY.xattr."+key] = string(value)
		}
	}
	switch entry.Kind {
	case wire.KindFile:
		if entry.Size > l.bytesLeft {
			return errors.New("with their holes filled, the files are larger than the disk")
		}
		header.Typeflag, header.Size, l.size, l.bytesLeft = tar.TypeReg, entry.Size, entry.Size, l.bytesLeft-entry.Size
	case wire.KindDir:
		header.Typeflag = tar.TypeDir
	case wire.KindSymlink:
		header.Typeflag = tar.TypeSymlink
	case wire.KindHardLink:
		header.Typeflag = tar.TypeLink
	case wire.KindPipe:
		header.Typeflag = tar.TypeFifo
	case wire.KindDeleted:
		header.Typeflag, header.Name = tar.TypeReg, dir+whiteoutPrefix+name
	default:
		return fmt.Errorf("its kind %.20q is unknown", entry.Kind)
	}
	if err := l.tar.WriteHeader(header); err != nil || !entry.Opaque {
		return err
	}
	return l.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: path.Join(entry.Path, opaqueMark)})
}
