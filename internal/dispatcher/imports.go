package dispatcher

import (
	"context"
	"errors"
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

func importName(field, name string) (string, error) {
	whole, err := image.ImportName(name)
	if err != nil {
		return "", api.Invalid(field, "is %s: %v", api.Quote(name), err).Suggest("Write a name in lower case, with or without a tag, such as app or team/app:1.")
	}
	return whole, nil
}

func (c *catalog) findImport(ctx context.Context, ref string) (image.Pinned, error) {
	name, err := importName("image", ref)
	if err != nil {
		return image.Pinned{}, err
	}
	found, err := c.backend.Ledger.Import(ctx, name)
	if errors.Is(err, queue.ErrNotFound) {
		err = importNotFound(name).At("image")
	}
	return image.Pinned{Archive: found.Archive, Import: name}, err
}

// revisionFor returns the revision of a new job, whose own image may be empty. It
// asks the ledger only about an import, which any dispatcher may just have replaced.
func (s *Service) revisionFor(ctx context.Context, entry *catalogEntry, own string) (revision *template.Revision, refusal *api.Error) {
	var err error
	switch {
	case image.IsImport(own):
		revision, err = s.catalog.pinOwnImport(ctx, &entry.template, own)
	case entry.template.Source.Imported():
		err = s.catalog.awaitImport(ctx, entry)
	}
	if err != nil {
		return nil, s.Explain(ctx, err)
	}
	if revision != nil {
		return revision, nil
	}
	return entry.pinnedForJob(ctx)
}

// pinnedForJob is pinned, but a failure that has a code of its own keeps it.
func (e *catalogEntry) pinnedForJob(ctx context.Context) (*template.Revision, *api.Error) {
	revision, refusal := e.pinned(ctx)
	if refusal != nil {
		_, failure := e.state()
		if typed, ok := errors.AsType[*api.Error](failure); ok {
			refusal = new(*typed) // callers amend it
		}
	}
	return revision, refusal
}

// checkImage returns the refusal that revisionFor is already sure to give. It starts
// no build, and waits for none.
func (c *catalog) checkImage(ctx context.Context, entry *catalogEntry, own string) error {
	if image.IsImport(own) {
		_, err := c.findImport(ctx, own)
		return err
	}
	_, failure := entry.state()
	if source := entry.template.Source; source.Imported() {
		wanted, err := c.findImport(ctx, source.Reference)
		if tried, _ := errors.AsType[importFailure](failure); err != nil || tried.archive != wanted.Archive {
			return err // any failure is that of an earlier archive
		}
	}
	if failure != nil {
		if _, refusal := entry.pinnedForJob(ctx); refusal != nil {
			return refusal
		}
	}
	return nil
}

// pinOwnImport gives a job a revision with its image, which is then fixed and kept like a template's.
func (c *catalog) pinOwnImport(ctx context.Context, t *template.Template, ref string) (*template.Revision, error) {
	pinned, err := c.findImport(ctx, ref)
	if err != nil {
		return nil, err
	}
	revision := t.Pin(pinned)
	return &revision, c.backend.Ledger.StoreRevision(ctx, revision)
}

// awaitImport returns once the entry's state is about the archive that its import now names.
func (c *catalog) awaitImport(ctx context.Context, entry *catalogEntry) error {
	wanted, err := c.findImport(ctx, entry.template.Source.Reference)
	for deadline := time.Now().Add(pinPatience); err == nil; {
		revision, failure := entry.state()
		if tried, _ := errors.AsType[importFailure](failure); tried.archive == wanted.Archive || revision != nil && revision.Image.Archive == wanted.Archive {
			break
		}
		if entry.poke(); time.Now().After(deadline) || !retry.Sleep(ctx, 10*time.Millisecond) {
			return api.NewError(api.CodeTemplateNotReady, "the image of template %s is still being built", api.Quote(entry.template.Name)).RetryAfter(time.Second)
		}
	}
	return err
}

// usersOf returns the templates that start from an import.
func (c *catalog) usersOf(name string) (users []*catalogEntry) {
	for _, each := range c.names() {
		if entry, _ := c.find(each); entry != nil && entry.template.Source.Imported() {
			if own, _ := image.ImportName(entry.template.Source.Reference); own == name {
				users = append(users, entry)
			}
		}
	}
	return users
}
