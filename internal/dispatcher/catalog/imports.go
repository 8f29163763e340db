package catalog

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/template"
)

// importFailure is why a template could not be pinned to an imported archive.
type importFailure struct {
	error
	archive string
}

func (f importFailure) Unwrap() error { return f.error }

// failedArchive returns the imported archive that a failure is about, or "".
func failedArchive(failure error) string {
	tried, _ := errors.AsType[importFailure](failure)
	return tried.archive
}

// ImportName returns the whole name of an import, or a refusal at the field that gave it.
func ImportName(field, name string) (string, error) {
	whole, err := image.ImportName(name)
	if err != nil {
		return "", api.Invalid(field, "is %s: %v", api.Quote(name), err).Suggest("Write a name in lower case, with or without a tag, such as app or team/app:1.")
	}
	return whole, nil
}

// Import returns the imported image with a name, or a refusal at the field that gave it.
func (c *Catalog) Import(ctx context.Context, field, name string) (api.Image, error) {
	name, err := ImportName(field, name)
	if err != nil {
		return api.Image{}, err
	}
	found, err := c.imports.Get(ctx, name)
	if errors.Is(err, queue.ErrNotFound) {
		err = api.NewError(api.CodeImageNotFound, "there is no imported image %s", api.Quote(name)).At(field)
	}
	found.Name = name
	return found, err
}

func (c *Catalog) findImport(ctx context.Context, reference string) (image.Pinned, error) {
	found, err := c.Import(ctx, "image", reference)
	return image.Pinned{Archive: found.Archive, Import: found.Name}, err
}

// pinOwnImport gives a job a revision with its image, which is then fixed and kept like a template's.
func (c *Catalog) pinOwnImport(ctx context.Context, t *template.Template, reference string) (*template.Revision, error) {
	pinned, err := c.findImport(ctx, reference)
	if err != nil {
		return nil, err
	}
	revision := t.Pin(pinned)
	return &revision, c.revisions.StoreRevision(ctx, revision)
}

// awaitImport returns once the entry's state is about the archive that its import now names.
func (c *Catalog) awaitImport(ctx context.Context, entry *Entry) error {
	wanted, err := c.findImport(ctx, entry.Template.Source.Reference)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(pinTimeout)
	for {
		revision, failure := entry.state()
		if failedArchive(failure) == wanted.Archive || revision != nil && revision.Image.Archive == wanted.Archive {
			return nil
		}
		entry.requestPin()
		if time.Now().After(deadline) || !retry.Sleep(ctx, 10*time.Millisecond) {
			return entry.notReady()
		}
	}
}

// UsersOf returns the sorted names of the templates that start from an import.
func (c *Catalog) UsersOf(importName string) (names []string) {
	for name, entry := range c.entries() {
		if entry.startsFrom(importName) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// ImportChanged has the templates that start from an import pinned again.
func (c *Catalog) ImportChanged(importName string) {
	for _, entry := range c.entries() {
		if entry.startsFrom(importName) {
			entry.requestPin()
		}
	}
}

func (e *Entry) startsFrom(importName string) bool {
	if !e.Template.Source.Imported() {
		return false
	}
	own, _ := image.ImportName(e.Template.Source.Reference)
	return own == importName
}
