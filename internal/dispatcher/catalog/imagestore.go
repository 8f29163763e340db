package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/dispatcher/joboutput"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/template"
)

// ImageStore is the Pinner of a real fleet. It builds or resolves a template's image, has
// a worker run its setup, and keeps both as blobs that all workers can fetch.
type ImageStore struct {
	ledger   *queue.Ledger
	blobs    blobs.Store
	output   *joboutput.Reader
	cacheDir string
	log      *slog.Logger
}

// NewImageStore returns a store that keeps the images which it builds from packages in cacheDir.
func NewImageStore(ledger *queue.Ledger, blobs blobs.Store, output *joboutput.Reader, cacheDir string, log *slog.Logger) *ImageStore {
	return &ImageStore{ledger: ledger, blobs: blobs, output: output, cacheDir: cacheDir, log: log}
}

// Pin implements Pinner.
func (s *ImageStore) Pin(ctx context.Context, t *template.Template, imported image.Pinned, before *template.Revision) (*template.Revision, error) {
	if before != nil && (imported.Archive == "" || imported.Archive == before.Image.Archive) {
		err := s.CheckStored(ctx, before.Image.Archive, before.Image.Layer)
		if !errors.Is(err, blobs.ErrNotFound) {
			return before, err
		}
	}
	pinned, err := s.baseImage(ctx, t.Source, imported)
	if err == nil && t.Source.Setup != nil {
		pinned.Layer, err = s.setUp(ctx, t, pinned)
	}
	if err != nil {
		return nil, err
	}
	revision := t.Pin(pinned)
	if err := s.ledger.Templates.Publish(ctx, revision); err != nil {
		return nil, err
	}
	s.log.Info("template ready", "template", t.Name, "revision", revision.ID, "image", pinned.Key())
	return &revision, nil
}

// PruneCache implements Pinner.
func (s *ImageStore) PruneCache(inUse map[string]template.Template) {
	var keys []string
	for _, t := range inUse {
		keys = append(keys, image.PackagesKey(t.Source.Packages))
	}
	if err := image.Prune(s.cacheDir, keys, time.Now()); err != nil {
		s.log.Warn("could not delete unused images from the cache folder", "error", err)
	}
}

// CheckStored fails with blobs.ErrNotFound if the fleet lacks an archive or layer, and
// otherwise renews their retention. It skips a digest that is empty.
func (s *ImageStore) CheckStored(ctx context.Context, digests ...string) error {
	for _, digest := range digests {
		if digest == "" {
			continue
		}
		if _, err := s.blobs.Stat(ctx, queue.ImageTenant, digest); err != nil {
			return err
		}
	}
	return nil
}

// baseImage returns the image of a template before its setup.
func (s *ImageStore) baseImage(ctx context.Context, source template.Source, imported image.Pinned) (image.Pinned, error) {
	if imported.Archive == "" {
		return s.pinImage(ctx, source)
	}
	err := s.CheckStored(ctx, imported.Archive)
	if errors.Is(err, blobs.ErrNotFound) {
		err = fmt.Errorf("the store has lost the archive of %s: import it again", imported.Import)
	}
	return imported, err
}

func (s *ImageStore) pinImage(ctx context.Context, source template.Source) (pinned image.Pinned, err error) {
	if source.Tarball != "" {
		pinned.Archive, err = s.share(ctx, source.Tarball, "")
		return pinned, err
	}
	if len(source.Packages) > 0 {
		pinned.Archive, err = s.sharedImage(ctx, image.PackagesKey(source.Packages))
		if pinned.Archive != "" || err != nil {
			return pinned, err
		}
		if source.Reference == "" || image.Obtainable(source.Packages, s.cacheDir) {
			archive, err := image.Build(ctx, source.Packages, s.cacheDir, s.log)
			if err == nil {
				pinned.Archive, err = s.share(ctx, archive, image.PackagesKey(source.Packages))
			}
			return pinned, err
		}
	}
	if source.Reference == "" { // a runtime without images
		return pinned, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	pinned.Login = source.Login
	pinned.Reference, err = image.Resolve(ctx, source.Reference, source.Login)
	if err != nil && source.Setup != nil {
		return pinned, fmt.Errorf("a setup needs the digest of its image, so give one or let the dispatcher reach the registry: %w", err)
	}
	if err != nil {
		// Workers may reach a registry that the dispatcher cannot.
		s.log.Warn("could not pin an image to a digest, so each worker will look its tag up", "error", err)
		pinned.Reference = source.Reference
	}
	return pinned, nil
}

// sharedImage returns the digest of the fleet's image for a key, or "" if it has no sound one.
func (s *ImageStore) sharedImage(ctx context.Context, key string) (string, error) {
	digest, err := s.ledger.Images.Get(ctx, key)
	if errors.Is(err, queue.ErrNotFound) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	_, err = s.blobs.Stat(ctx, queue.ImageTenant, digest)
	if errors.Is(err, blobs.ErrNotFound) {
		return "", s.ledger.Images.Forget(ctx, key)
	}
	return digest, err
}

// share offers a tarball as the fleet's image for a key, which is the tarball's
// own digest if empty. It returns the digest that the fleet uses.
func (s *ImageStore) share(ctx context.Context, path, key string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	digest, err := blobs.DigestOf(file)
	if err != nil {
		return "", err
	}
	size, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return "", err
	}
	if key == "" {
		key = digest
	}
	err = s.CheckStored(ctx, digest)
	if errors.Is(err, blobs.ErrNotFound) {
		if _, err := file.Seek(0, io.SeekStart); err != nil {
			return "", err
		}
		content := blobs.Content{Tenant: queue.ImageTenant, Reader: file, Size: size, Urgency: queue.LastChance}
		_, err = s.blobs.Put(ctx, digest, content, queue.BlobPurpose{Kind: queue.BlobUpload})
	}
	if blobs.IsLackOfRoom(err) {
		return "", fmt.Errorf("the store has no room for the image's %d MiB: raise --storage-mb, or max_mb in --s3-url", size>>20)
	}
	if err != nil {
		return "", err
	}
	return s.ledger.Images.Adopt(ctx, key, digest)
}
