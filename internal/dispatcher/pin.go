package dispatcher

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/template"
)

// pin returns a revision of the template that workers can run. That is the one
// from before for as long as its image is sound.
func (c *catalog) pin(ctx context.Context, t *template.Template, before *template.Revision) (*template.Revision, error) {
	if before != nil && before.Image.Archive == "" {
		return before, nil
	}
	if before != nil {
		if _, err := c.backend.Blobs.Stat(ctx, queue.ImageTenant, before.Image.Archive); !errors.Is(err, blobs.ErrNotFound) {
			return before, err
		}
	}
	pinned, err := c.pinImage(ctx, t.Source)
	if err != nil {
		return nil, err
	}
	revision := t.Pin(pinned)
	if err := c.backend.Ledger.PublishRevision(ctx, revision); err != nil {
		return nil, err
	}
	c.log.Info("template ready", "template", t.Name, "revision", revision.ID, "image", pinned.Key())
	return &revision, nil
}

func (c *catalog) pinImage(ctx context.Context, source template.Source) (pinned image.Pinned, err error) {
	if source.Tarball != "" {
		pinned.Archive, err = c.share(ctx, source.Tarball, "")
		return pinned, err
	}
	if len(source.Packages) > 0 {
		pinned.Archive, err = c.sharedImage(ctx, image.PackagesKey(source.Packages))
		if pinned.Archive != "" || err != nil {
			return pinned, err
		}
		if source.Reference == "" || image.CanBuild() == nil {
			archive, err := image.Build(ctx, source.Packages, c.cacheDir, c.log)
			if err == nil {
				pinned.Archive, err = c.share(ctx, archive, image.PackagesKey(source.Packages))
			}
			return pinned, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	pinned.Login = source.Login
	if pinned.Reference, err = image.Resolve(ctx, source.Reference, source.Login); err != nil {
		// Workers may reach a registry that the dispatcher cannot.
		c.log.Warn("could not pin an image to a digest, so each worker will look its tag up", "error", err)
		pinned.Reference = source.Reference
	}
	return pinned, nil
}

// sharedImage returns the digest of the fleet's image for a key, or "" if it has no sound one.
func (c *catalog) sharedImage(ctx context.Context, key string) (string, error) {
	digest, err := c.backend.Ledger.Image(ctx, key)
	if errors.Is(err, queue.ErrNotFound) {
		return "", nil
	}
	if err == nil {
		if _, err = c.backend.Blobs.Stat(ctx, queue.ImageTenant, digest); errors.Is(err, blobs.ErrNotFound) {
			return "", c.backend.Ledger.ForgetImage(ctx, key)
		}
	}
	return digest, err
}

// share offers a tarball as the fleet's image for a key, which is the tarball's
// own digest if empty. It returns the digest that the fleet uses.
func (c *catalog) share(ctx context.Context, path, key string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	digest, err := blobs.DigestOf(file)
	if err != nil {
		return "", err
	}
	if key == "" {
		key = digest
	}
	if _, err = c.backend.Blobs.Stat(ctx, queue.ImageTenant, digest); errors.Is(err, blobs.ErrNotFound) {
		if _, err = file.Seek(0, io.SeekStart); err == nil {
			_, err = c.backend.Blobs.Put(ctx, queue.ImageTenant, digest, file)
		}
	}
	if err != nil {
		return "", err
	}
	return c.backend.Ledger.AdoptImage(ctx, key, digest)
}
