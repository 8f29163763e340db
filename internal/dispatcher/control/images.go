package control

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/dispatcher/catalog"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/storageerr"
)

// Images lets an admin share image archives with the fleet, under names.
type Images struct {
	access   *Access
	ledger   *queue.Ledger
	blobs    blobWriter
	catalog  *catalog.Catalog
	store    *catalog.ImageStore
	maxBytes int64
	spoolDir string
}

// List returns all imported images.
func (i *Images) List(ctx context.Context, caller *Caller) (*api.ImageList, error) {
	return perform(ctx, i.access, caller, ListImages, nil, func() (*api.ImageList, error) {
		images, err := i.ledger.Imports.List(ctx)
		return &api.ImageList{Images: images}, err
	})
}

// Import stores the output of "docker save", or an OCI archive, and gives it the name.
func (i *Images) Import(ctx context.Context, caller *Caller, name string, upload Upload) (*api.Image, error) {
	return perform(ctx, i.access, caller, ImportImage, about("name", name), func() (*api.Image, error) {
		name, err := catalog.ImportName("name", name)
		if err != nil {
			return nil, err
		}
		imported, err := i.receive(ctx, name, upload)
		if err != nil {
			return nil, suggestIfTooLarge(err, "Compress the archive with gzip or zstd, or have the operator raise --max-blob-mb.")
		}
		imported.ImportedAt = time.Now().UTC().Truncate(time.Microsecond)
		err = i.ledger.Imports.Put(ctx, *imported)
		if errors.Is(err, queue.ErrImportsFull) {
			return nil, importsFull()
		}
		i.catalog.ImportChanged(name)
		return imported, err
	})
}

// receive keeps an upload on disk until it is known to be an image, and then stores it as a blob.
func (i *Images) receive(ctx context.Context, name string, upload Upload) (*api.Image, error) {
	content, err := upload.Open(i.maxBytes)
	if err != nil {
		return nil, err
	}
	// PutImport has the last word, and reports a ledger that fails.
	if errors.Is(i.ledger.Imports.CheckRoom(ctx, name), queue.ErrImportsFull) {
		upload.decline(content)
		return nil, importsFull()
	}
	if err := os.MkdirAll(i.spoolDir, 0o755); err != nil {
		return nil, err
	}
	spool, err := hostfs.NamelessFileIn(i.spoolDir)
	if err != nil {
		return nil, err
	}
	defer spool.Close()
	sum := sha256.New()
	size, err := io.Copy(io.MultiWriter(spool, sum), content)
	if err != nil {
		return nil, err
	}
	platforms, err := image.Inspect(io.NewSectionReader(spool, 0, size))
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return nil, refusal
	}
	if err != nil {
		return nil, api.NewError(api.CodeInvalidImage, "the archive cannot be imported: %v", err)
	}
	received := &api.Image{Name: name, Archive: api.FormatDigest(sum.Sum(nil)), Size: size, Platforms: platforms}
	if i.store.CheckStored(ctx, received.Archive) == nil {
		return received, nil
	}
	archive := blobs.Content{Tenant: queue.ImageTenant, Reader: io.NewSectionReader(spool, 0, size), Size: size, Urgency: queue.NewWork}
	_, err = i.blobs.Put(ctx, received.Archive, archive, queue.BlobPurpose{Kind: queue.BlobUpload})
	if over, ok := errors.AsType[*queue.NoRoomError](err); ok {
		return nil, storageerr.ImagesOverShare(over)
	}
	return received, err
}

// Remove takes an import's name away, unless a template starts from it. Accepted jobs and live sessions keep the image.
func (i *Images) Remove(ctx context.Context, caller *Caller, name string) (*api.Image, error) {
	return perform(ctx, i.access, caller, RemoveImage, about("name", name), func() (*api.Image, error) {
		found, err := i.catalog.Import(ctx, "name", name)
		if err != nil {
			return nil, err
		}
		if users := i.catalog.UsersOf(found.Name); users != nil {
			return nil, api.NewError(api.CodeImageInUse, "template %s starts from the image %s", api.Quote(users[0]), api.Quote(found.Name)).At("name")
		}
		// This renews its retention, for a job that is being accepted just now.
		_ = i.store.CheckStored(ctx, found.Archive)
		return &found, i.ledger.Imports.Remove(ctx, found.Name)
	})
}

func importsFull() *api.Error {
	return api.Exceeded("name", queue.MaxImports, "is new, and the fleet is at its limit of %d imported images", queue.MaxImports).
		Suggest("Remove some with \"sandq image remove\".")
}
