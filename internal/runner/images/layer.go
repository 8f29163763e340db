//go:build linux

package images

import (
	"context"
	"io"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandq/sandq/internal/runner"
)

// importLayer stores a layer, and returns it with the digest of its uncompressed form.
func (s *Store) importLayer(ctx context.Context, ref string, src runner.ImageSource) (blob ocispec.Descriptor, diff digest.Digest, err error) {
	file, err := src.Layer(ctx)
	if err != nil {
		return blob, "", err
	}
	defer file.Close()
	store := s.client.ContentStore()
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
	blob.Size, err = io.Copy(w, io.TeeReader(file, sum.Hash()))
	if err != nil {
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
	uncompressed, err := zstd.NewReader(content.NewReader(stored), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(runner.ZstdWindow))
	if err != nil {
		return blob, "", err
	}
	defer uncompressed.Close()
	diff, err = digest.FromReader(uncompressed)
	return blob, diff, err
}
