//go:build linux

package machine

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/runner"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMark     = whiteoutPrefix + whiteoutPrefix + ".opq"
)

// Layer writes all that the cell's files differ by from its image's, as an OCI
// layer in zstd. No process of the cell should run meanwhile.
func (f Files) Layer(ctx context.Context, w io.Writer) error {
	packer, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(snapshotWindow))
	if err != nil {
		return err
	}
	most := 2*f.diskMB<<20 + maxListBytes
	_, err = f.call(ctx, &wire.FileCall{Snapshot: true}, "the layer", nil, func(r io.Reader) error {
		l := layerWriter{tar: tar.NewWriter(packer), room: f.diskMB << 20}
		return l.convert(wire.ReadEntries(io.LimitReader(r, most)))
	})
	return errors.Join(err, packer.Close())
}

// layerWriter turns the entries of a snapshot into a layer.
type layerWriter struct {
	tar *tar.Writer
	// room is for files at their full size, since a layer has no holes.
	room int64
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
			if err = l.fill(l.size); err == nil {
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
		if l.written += int64(n); err != nil {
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
		if entry.Size > l.room {
			return errors.New("with their holes filled, the files are larger than the disk")
		}
		header.Typeflag, header.Size, l.size, l.room = tar.TypeReg, entry.Size, entry.Size, l.room-entry.Size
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

// importLayer stores a layer, and returns it with the digest of its plain form.
func (r *Machine) importLayer(ctx context.Context, ref string, src runner.ImageSource) (blob ocispec.Descriptor, diff digest.Digest, err error) {
	file, err := src.Layer(ctx)
	if err != nil {
		return blob, "", err
	}
	defer file.Close()
	store := r.client.ContentStore()
	w, err := content.OpenWriter(ctx, store, content.WithRef(ref+"-layer"))
	if err != nil {
		return blob, "", err
	}
	defer w.Close()
	if err := w.Truncate(0); err != nil {
		return blob, "", err
	}
	blob.MediaType = ocispec.MediaTypeImageLayerZstd
	sum := digest.Canonical.Digester()
	if blob.Size, err = io.Copy(w, io.TeeReader(file, sum.Hash())); err != nil {
		return blob, "", err
	}
	if err := w.Commit(ctx, blob.Size, ""); err != nil && !errdefs.IsAlreadyExists(err) {
		return blob, "", err
	}
	blob.Digest = sum.Digest()
	stored, err := store.ReaderAt(ctx, blob)
	if err != nil {
		return blob, "", err
	}
	defer stored.Close()
	plain, err := zstd.NewReader(content.NewReader(stored), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(snapshotWindow))
	if err != nil {
		return blob, "", err
	}
	defer plain.Close()
	diff, err = digest.FromReader(plain)
	return blob, diff, err
}
