package control

import (
	"context"

	"github.com/sandq/sandq/internal/dispatcher/catalog"
	"github.com/sandq/sandq/internal/template"
)

// Templates shows the templates that are in force. What it returns must not be changed,
// and only its Describe may be passed on to the caller.
type Templates struct {
	access  *Access
	catalog *catalog.Catalog
}

// All returns every template that the caller may use, by its name.
func (t *Templates) All(ctx context.Context, caller *Caller) (map[string]template.Template, error) {
	return perform(ctx, t.access, caller, ListTemplates, nil, func() (map[string]template.Template, error) {
		return t.catalog.TemplatesOf(caller.Tenant()), nil
	})
}

// Get returns one template.
func (t *Templates) Get(ctx context.Context, caller *Caller, name string) (*template.Template, error) {
	return perform(ctx, t.access, caller, GetTemplate, nil, func() (*template.Template, error) {
		entry, refusal := t.catalog.Find(caller.Tenant(), name)
		if refusal != nil {
			return nil, refusal
		}
		return &entry.Template, nil
	})
}
