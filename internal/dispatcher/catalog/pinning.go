package catalog

import (
	"context"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/template"
)

// recheckInterval is how often a pinned image is looked for, and a failed one tried again.
const recheckInterval = time.Minute

// startPinning starts an entry's goroutine. predecessor may be nil.
func (c *Catalog) startPinning(entry, predecessor *Entry) {
	ctx, cancel := context.WithCancel(context.Background())
	entry.stopPinning = cancel
	c.pinning.Go(func() {
		defer close(entry.stopped)
		if predecessor != nil {
			<-predecessor.stopped // or it could publish its revision over its successor's
		}
		c.keepPinned(ctx, entry)
	})
}

// keepPinned pins a template, at once if workers keep it warm and else on its
// first use, and then sees that its image stays available.
func (c *Catalog) keepPinned(ctx context.Context, entry *Entry) {
	settle := sync.OnceFunc(func() { close(entry.settled) })
	var next <-chan time.Time
	if entry.Template.Pool.Min > 0 {
		next = time.After(0)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-entry.pinRequests:
		case <-next:
		}
		revision, err := c.pin(ctx, entry)
		if backend.Temporary(err) || ctx.Err() != nil {
			next = time.After(time.Second)
			continue
		}
		if err != nil {
			c.log.Error("a template has no image", "template", entry.Template.Name, "error", err)
		}
		entry.setState(revision, err)
		settle()
		next = time.After(recheckInterval)
	}
}

func (c *Catalog) pin(ctx context.Context, entry *Entry) (*template.Revision, error) {
	t := &entry.Template
	before, _ := entry.state()
	if len(t.Source.Packages) > 0 {
		c.pinner.PruneCache(c.Templates())
	}
	if !t.Source.Imported() {
		return c.pinner.Pin(ctx, t, image.Pinned{}, before)
	}
	imported, err := c.findImport(ctx, t.Source.Reference)
	if err != nil {
		return nil, err
	}
	revision, err := c.pinner.Pin(ctx, t, imported, before)
	if err != nil {
		err = importFailure{err, imported.Archive}
	}
	return revision, err
}

// Recheck makes sure soon that each image in use is still stored.
func (c *Catalog) Recheck() {
	for _, entry := range c.entries() {
		if revision, _ := entry.state(); revision != nil {
			entry.requestPin()
		}
	}
}

// Await returns the id of a template's revision, once it has one.
func (c *Catalog) Await(ctx context.Context, name string) (string, error) {
	entry := c.entries()[name]
	if entry == nil {
		return "", api.NewError(api.CodeUnknownTemplate, "there is no template %s", api.Quote(name))
	}
	for ctx.Err() == nil {
		revision, failure := entry.awaitPin(ctx)
		if failure != nil {
			return "", entry.noImage(failure)
		}
		if revision != nil {
			return revision.ID, nil
		}
	}
	return "", ctx.Err()
}

// RevisionFor returns the revision of a new job, whose own image may be empty. It
// asks the ledger only about an import, which any dispatcher may just have replaced.
func (c *Catalog) RevisionFor(ctx context.Context, entry *Entry, ownImage string) (*template.Revision, error) {
	if image.IsImport(ownImage) {
		return c.pinOwnImport(ctx, &entry.Template, ownImage)
	}
	if entry.Template.Source.Imported() {
		if err := c.awaitImport(ctx, entry); err != nil {
			return nil, err
		}
	}
	revision, failure := entry.awaitPin(ctx)
	if failure != nil {
		return nil, entry.refusal(failure)
	}
	if revision == nil {
		return nil, entry.notReady()
	}
	return revision, nil
}

// CheckImage returns the refusal that RevisionFor is already sure to give. It starts
// no build, and waits for none.
func (c *Catalog) CheckImage(ctx context.Context, entry *Entry, ownImage string) error {
	if image.IsImport(ownImage) {
		_, err := c.findImport(ctx, ownImage)
		return err
	}
	_, failure := entry.state()
	if source := entry.Template.Source; source.Imported() {
		wanted, err := c.findImport(ctx, source.Reference)
		if err != nil {
			return err
		}
		if failedArchive(failure) != wanted.Archive {
			return nil // any failure is that of an earlier archive
		}
	}
	if failure != nil {
		return entry.refusal(failure)
	}
	return nil
}
