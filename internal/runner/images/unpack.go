//go:build linux

package images

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/diff"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/rootfs"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// unpack applies the layers that no other image has brought, and returns the
// snapshot of the last. The lease holds them all.
func (s *Store) unpack(ctx context.Context, lease leases.Lease, blobs []ocispec.Descriptor, diffs []digest.Digest) (string, error) {
	blobs = slices.DeleteFunc(blobs, func(blob ocispec.Descriptor) bool { return !ctrimages.IsLayerType(blob.MediaType) })
	if len(blobs) != len(diffs) {
		return "", fmt.Errorf("the manifest has %d layers, and the config %d", len(blobs), len(diffs))
	}
	top := ""
	for i, blob := range blobs {
		top = identity.ChainID(diffs[:i+1]).String()
		// First, or the removal of another image could take a layer that was found.
		if err := s.client.LeasesService().AddResource(ctx, lease, leases.Resource{Type: s.snapshotType(), ID: top}); err != nil {
			return "", err
		}
		layer := rootfs.Layer{Blob: blob, Diff: ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayer, Digest: diffs[i]}}
		if _, err := rootfs.ApplyLayer(ctx, layer, slices.Clone(diffs[:i]), s.snapshots, shiftingApplier{s.client.DiffService()}); err != nil {
			return "", err
		}
	}
	return top, nil
}

func (s *Store) snapshotType() string { return "snapshots/" + s.snapshotter }

// shiftingApplier gives a layer's files to the sandbox's ids while the layer can
// still be written. Any later, an overlay would copy each file, once per image.
type shiftingApplier struct{ diff.Applier }

func (a shiftingApplier) Apply(ctx context.Context, blob ocispec.Descriptor, mounts []mount.Mount, options ...diff.ApplyOpt) (ocispec.Descriptor, error) {
	applied, err := a.Applier.Apply(ctx, blob, mounts, options...)
	if dir := writableDir(mounts); err == nil && dir != "" {
		err = shiftOwners(ctx, dir)
	}
	return applied, err
}

// writableDir returns the host's folder that takes a snapshot's writes. If it
// has none, remap does all the shifting.
func writableDir(mounts []mount.Mount) string {
	if len(mounts) != 1 {
		return ""
	}
	if mounts[0].Type == "bind" {
		return mounts[0].Source
	}
	for _, option := range mounts[0].Options {
		if dir, found := strings.CutPrefix(option, "upperdir="); found && mounts[0].Type == "overlay" {
			return dir
		}
	}
	return ""
}
