//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"

	"github.com/sandq/sandq/internal/runner"
)

// StoredImages returns the images that earlier processes left, oldest first, and
// removes what they left half made or half removed. No load may be under way.
func (r *Machine) StoredImages(ctx context.Context) (stored []runner.StoredImage, err error) {
	if r.process {
		return nil, nil
	}
	records, err := r.client.ImageService().List(ctx)
	for _, record := range records { // only a pull that was cut short leaves one
		err = errors.Join(err, r.client.ImageService().Delete(ctx, record.Name))
	}
	if err != nil {
		return nil, err
	}
	all, err := r.client.LeasesService().List(ctx)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(all, func(a, b leases.Lease) int { return a.CreatedAt.Compare(b.CreatedAt) })
	for _, lease := range all {
		if !strings.HasPrefix(lease.ID, runner.ImageIDPrefix) {
			continue
		}
		img, err := r.readImage(ctx, lease.ID)
		if errdefs.IsNotFound(err) {
			err = r.RemoveImage(ctx, lease.ID)
		} else if err == nil {
			stored = append(stored, runner.StoredImage{ID: lease.ID, Footprint: img.Footprint})
		}
		if err != nil {
			return nil, err
		}
	}
	return stored, nil
}

// RemoveImage returns once the disk is free of all that no other image shares. It
// is safe to repeat, must not overlap a load of the image, and fails without
// harm while a sandbox uses it.
func (r *Machine) RemoveImage(ctx context.Context, id string) error {
	if err := unlessGone(r.snapshots.Remove(ctx, id)); err != nil {
		return err
	}
	return unlessGone(r.client.LeasesService().Delete(ctx, leases.Lease{ID: id}, leases.SynchronousDelete))
}

func (r *Machine) footprint(ctx context.Context, id string) (runner.Footprint, error) {
	resources, err := r.client.LeasesService().ListResources(ctx, leases.Lease{ID: id})
	if err != nil {
		return nil, err
	}
	parts := runner.Footprint{}
	for _, resource := range resources {
		bytes, err := r.measure(ctx, resource)
		if unlessGone(err) != nil {
			return nil, fmt.Errorf("measure the image: %w", err)
		}
		parts[resource.Type+" "+resource.ID] = bytes
	}
	return parts, nil
}

func (r *Machine) measure(ctx context.Context, resource leases.Resource) (int64, error) {
	switch resource.Type {
	case "content":
		info, err := r.client.ContentStore().Info(ctx, digest.Digest(resource.ID))
		return info.Size, err
	case r.snapshotType():
		usage, err := r.snapshots.Usage(ctx, resource.ID)
		return usage.Size, err
	}
	return 0, nil
}
