//go:build linux

package images

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandq/sandq/internal/runner"
)

// Labels of an image's snapshot, which is the image's only record.
const (
	labelDigest = "sandq/image.digest"
	labelConfig = "sandq/image.config"
)

// Load fetches and unpacks an image unless containerd has it from before.
// Calls for one key must not overlap.
func (s *Store) Load(ctx context.Context, src runner.ImageSource) (*runner.Image, error) {
	name := runner.ImageID(src.Key)
	img, err := s.readImage(ctx, name)
	if !errdefs.IsNotFound(err) {
		return img, err
	}
	return s.addImage(ctx, name, src)
}

func (s *Store) readImage(ctx context.Context, name string) (*runner.Image, error) {
	info, err := s.snapshots.Stat(ctx, name)
	if err != nil {
		return nil, err
	}
	var config ocispec.Image
	if err := s.readJSON(ctx, ocispec.Descriptor{Digest: digest.Digest(info.Labels[labelConfig])}, &config); err != nil {
		return nil, fmt.Errorf("read the image's config: %w", err)
	}
	footprint, err := s.footprint(ctx, name)
	if err != nil {
		return nil, err
	}
	return &runner.Image{Digest: info.Labels[labelDigest], Footprint: footprint, Snapshot: name, Config: config.Config}, nil
}

func (s *Store) readJSON(ctx context.Context, desc ocispec.Descriptor, v any) error {
	data, err := content.ReadBlob(ctx, s.client.ContentStore(), desc)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, v)
}

// addImage works under a lease of the image's name, which keeps all its parts
// from containerd's garbage collector.
func (s *Store) addImage(ctx context.Context, name string, src runner.ImageSource) (_ *runner.Image, err error) {
	lease := leases.Lease{ID: name}
	if _, err := s.client.LeasesService().Create(ctx, leases.WithID(name)); err != nil && !errdefs.IsAlreadyExists(err) {
		return nil, err
	}
	defer func() {
		if err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			// At once, or the next import would resume a half-written blob of the same name.
			_ = s.Remove(ctx, name)
		}
	}()
	leased := leases.WithLease(ctx, name)
	fetch := s.pull
	if src.Archive != nil {
		fetch = s.importArchive
	}
	target, err := fetch(leased, src)
	if err != nil {
		return nil, err
	}
	manifest, err := ctrimages.Manifest(leased, s.client.ContentStore(), target, platforms.Default())
	if err != nil {
		return nil, fmt.Errorf("find an image for this machine's platform: %w", err)
	}
	var config ocispec.Image
	if err := s.readJSON(leased, manifest.Config, &config); err != nil {
		return nil, fmt.Errorf("read the image's config: %w", err)
	}
	if err := checkPlatform(config.Platform); err != nil {
		return nil, err
	}
	layers, diffs, identity := manifest.Layers, config.RootFS.DiffIDs, target.Digest
	if src.Layer != nil {
		blob, diff, err := s.importLayer(leased, name, src)
		if err != nil {
			return nil, fmt.Errorf("fetch the setup's layer: %w", err)
		}
		layers, diffs = append(layers, blob), append(diffs, diff)
		identity = digest.FromString(identity.String() + " " + diff.String())
	}
	top, err := s.unpack(leased, lease, layers, diffs)
	if err != nil {
		return nil, fmt.Errorf("unpack: %w", err)
	}
	if err := s.remap(leased, name, top, map[string]string{labelDigest: identity.String(), labelConfig: manifest.Config.Digest.String()}); err != nil {
		return nil, err
	}
	return s.readImage(ctx, name)
}

// checkPlatform refuses an image whose every job would fail to start, as if by its own fault.
func checkPlatform(platform ocispec.Platform) error {
	own := platforms.DefaultSpec()
	if platform.Architecture != "" && platforms.Normalize(platform).Architecture != own.Architecture || platform.OS != "" && platform.OS != own.OS {
		return fmt.Errorf("the image is for the platform %s, and this machine is %s", platforms.Format(platform), platforms.Format(own))
	}
	return nil
}
