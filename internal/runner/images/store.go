//go:build linux

// Package images fetches and unpacks images, and keeps them in containerd as snapshots that a sandbox
// can start from at once. It does not decide which images to keep.
package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

// Store has the images of one containerd namespace.
type Store struct {
	client      *containerd.Client
	snapshots   snapshots.Snapshotter
	snapshotter string
	dir         string
}

// NewStore returns the images in the client's default namespace. It mounts images below dir while it
// prepares them.
func NewStore(client *containerd.Client, snapshotter, dir string) *Store {
	return &Store{client: client, snapshots: client.SnapshotService(snapshotter), snapshotter: snapshotter, dir: dir}
}

// Empty makes an image that has no files. The garbage collector takes it once release has been called
// and no sandbox uses it.
func (s *Store) Empty(ctx context.Context) (_ *runner.Image, release func(), err error) {
	leased, endLease, err := s.client.WithLease(ctx)
	if err != nil {
		return nil, nil, err
	}
	release = func() { _ = endLease(context.WithoutCancel(leased)) } // otherwise the lease expires
	image := &runner.Image{Snapshot: "probe-" + api.NewID()}
	if err := s.remap(leased, image.Snapshot, "", nil); err != nil {
		release()
		return nil, nil, fmt.Errorf("make an empty image: %w", err)
	}
	return image, release, nil
}

// List returns the images that earlier processes left, oldest first, and
// removes what they left half made or half removed. No load may be under way.
func (s *Store) List(ctx context.Context) (stored []runner.StoredImage, err error) {
	records, err := s.client.ImageService().List(ctx)
	for _, record := range records { // only a pull that was cut short leaves one
		err = errors.Join(err, s.client.ImageService().Delete(ctx, record.Name))
	}
	if err != nil {
		return nil, err
	}
	all, err := s.client.LeasesService().List(ctx)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(all, func(a, b leases.Lease) int { return a.CreatedAt.Compare(b.CreatedAt) })
	for _, lease := range all {
		if !strings.HasPrefix(lease.ID, runner.ImageIDPrefix) {
			continue
		}
		img, err := s.readImage(ctx, lease.ID)
		if errdefs.IsNotFound(err) {
			err = s.Remove(ctx, lease.ID)
		} else if err == nil {
			stored = append(stored, runner.StoredImage{ID: lease.ID, Footprint: img.Footprint})
		}
		if err != nil {
			return nil, err
		}
	}
	return stored, nil
}

// Remove returns once the disk is free of all that no other image shares. It
// is safe to repeat, must not overlap a load of the image, and fails without
// harm while a sandbox uses it.
func (s *Store) Remove(ctx context.Context, id string) error {
	if err := ignoreNotFound(s.snapshots.Remove(ctx, id)); err != nil {
		return err
	}
	return ignoreNotFound(s.client.LeasesService().Delete(ctx, leases.Lease{ID: id}, leases.SynchronousDelete))
}

func (s *Store) footprint(ctx context.Context, id string) (runner.Footprint, error) {
	resources, err := s.client.LeasesService().ListResources(ctx, leases.Lease{ID: id})
	if err != nil {
		return nil, err
	}
	parts := runner.Footprint{}
	for _, resource := range resources {
		bytes, err := s.measure(ctx, resource)
		if ignoreNotFound(err) != nil {
			return nil, fmt.Errorf("measure the image: %w", err)
		}
		parts[resource.Type+" "+resource.ID] = bytes
	}
	return parts, nil
}

func (s *Store) measure(ctx context.Context, resource leases.Resource) (int64, error) {
	switch resource.Type {
	case "content":
		info, err := s.client.ContentStore().Info(ctx, digest.Digest(resource.ID))
		return info.Size, err
	case s.snapshotType():
		usage, err := s.snapshots.Usage(ctx, resource.ID)
		return usage.Size, err
	}
	return 0, nil
}

func ignoreNotFound(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
