// Package catalog owns a dispatcher's templates. It pins each to an image, keeps that
// image available, and says which revision a new job gets.
package catalog

import (
	"context"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/template"
)

// Pinner gives templates their images.
type Pinner interface {
	// Pin returns a revision of the template that workers can run. That is before, which
	// may be nil, for as long as its image is sound. imported is zero unless the template
	// starts from an import, and is then what the import's name means now.
	Pin(ctx context.Context, t *template.Template, imported image.Pinned, before *template.Revision) (*template.Revision, error)
	// PruneCache deletes the built images that none of these templates needs.
	PruneCache(inUse map[string]template.Template)
}

// Revisions is the ledger's record of every revision.
type Revisions interface {
	Revision(ctx context.Context, id string) (*template.Revision, error)
	StoreRevision(ctx context.Context, revision template.Revision) error
}

// Imports is the ledger's record of imported images.
type Imports interface {
	Get(ctx context.Context, name string) (api.Image, error)
}

// Catalog has the templates that are in force.
type Catalog struct {
	pinner    Pinner
	revisions Revisions
	imports   Imports
	log       *slog.Logger

	// current is replaced whole by Replace.
	current atomic.Pointer[contents]
	// earlier has, by id, the templates of the past revisions that were looked up.
	earlier sync.Map
	pinning sync.WaitGroup
}

// contents never changes.
type contents struct {
	templates map[string]template.Template
	entries   map[string]*Entry
}

// New returns a catalog that pins nothing before Start.
func New(templates map[string]template.Template, pinner Pinner, revisions Revisions, imports Imports, log *slog.Logger) *Catalog {
	entries := map[string]*Entry{}
	for name, t := range templates {
		entries[name] = newEntry(t)
	}
	c := &Catalog{pinner: pinner, revisions: revisions, imports: imports, log: log}
	c.current.Store(&contents{templates, entries})
	return c
}

// Start begins to keep the templates pinned. Start, Replace and Close must not run at the same time.
func (c *Catalog) Start() {
	for _, entry := range c.entries() {
		c.startPinning(entry, nil)
	}
}

// Close stops all pinning, and waits for its end.
func (c *Catalog) Close() {
	for _, entry := range c.entries() {
		entry.stopPinning()
	}
	c.pinning.Wait()
}

// Replace puts new templates in force, and returns the names of those that it adds,
// changes or removes. It waits for no image: until a changed template has one, it
// refuses jobs, and does not run them as it was.
func (c *Catalog) Replace(templates map[string]template.Template) (changed []string) {
	before, after := c.entries(), map[string]*Entry{}
	for name, t := range templates {
		switch old := before[name]; {
		case old == nil:
			after[name] = newEntry(t)
		case reflect.DeepEqual(old.Template, t):
			after[name] = old
		default:
			after[name] = old.successor(t)
		}
	}
	c.current.Store(&contents{templates, after})

	either := maps.Clone(before)
	maps.Copy(either, after)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		old, next := before[name], after[name]
		if old == next {
			continue
		}
		changed = append(changed, name)
		if old != nil {
			old.stopPinning()
		}
		if next != nil {
			c.startPinning(next, old)
		}
	}
	return changed
}

func (c *Catalog) entries() map[string]*Entry { return c.current.Load().entries }

// Templates returns all templates by name. The map must not be changed.
func (c *Catalog) Templates() map[string]template.Template { return c.current.Load().templates }

// Names returns the sorted names of all templates.
func (c *Catalog) Names() []string { return slices.Sorted(maps.Keys(c.entries())) }

// Groups returns the worker group of each template.
func (c *Catalog) Groups() (groups []string) {
	entries := c.entries()
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		groups = append(groups, entries[name].Template.Group)
	}
	return groups
}

// TemplatesOf returns the templates that a tenant may use, by name.
func (c *Catalog) TemplatesOf(tenant string) map[string]template.Template {
	templates := maps.Clone(c.Templates())
	maps.DeleteFunc(templates, func(_ string, t template.Template) bool { return !t.Serves(tenant) })
	return templates
}

// Find returns a template's entry, or a refusal that lists the names. A template that is
// for other tenants gets the same answer as one that does not exist.
func (c *Catalog) Find(tenant, name string) (*Entry, *api.Error) {
	if entry := c.entries()[name]; entry != nil && entry.Template.Serves(tenant) {
		return entry, nil
	}
	refusal := api.NewError(api.CodeUnknownTemplate, "there is no template %s", api.Quote(name)).At("template")
	names := slices.Sorted(maps.Keys(c.TemplatesOf(tenant)))
	if len(names) == 0 {
		return nil, refusal.Suggest("Ask the operator to list the tenant %s under a template's tenants.", api.Quote(tenant))
	}
	return nil, refusal.Suggest("Use one of: %s.", strings.Join(names, ", "))
}

// Offering returns the names of a tenant's templates that run code in a language.
func (c *Catalog) Offering(tenant, language string) (names []string) {
	for name, t := range c.TemplatesOf(tenant) {
		if _, offered := t.Languages[language]; offered && t.Demand(api.CapabilityCode, "") == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// TemplateAt returns an entry's template as it was in a revision.
func (c *Catalog) TemplateAt(ctx context.Context, entry *Entry, revisionID string) (*template.Template, error) {
	if current, _ := entry.state(); current != nil && current.ID == revisionID {
		return &current.Template, nil
	}
	if known := c.Earlier(revisionID); known != nil {
		return known, nil
	}
	revision, err := c.revisions.Revision(ctx, revisionID)
	if err != nil {
		return nil, err
	}
	c.earlier.Store(revisionID, &revision.Template)
	return &revision.Template, nil
}

// Earlier returns the template of a past revision that TemplateAt has looked up, or nil.
func (c *Catalog) Earlier(revisionID string) *template.Template {
	found, _ := c.earlier.Load(revisionID)
	known, _ := found.(*template.Template)
	return known
}
