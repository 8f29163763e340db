package httpapi

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
)

type templateHandlers struct{ templates *control.Templates }

func (h templateHandlers) routes() []router.Route {
	return []router.Route{
		{
			Method: http.MethodGet, Path: "/v1/templates", Op: control.ListTemplates, Summary: "List templates",
			Reply: api.TemplateList{}, Handle: h.list,
		},
		{
			Method: http.MethodGet, Path: "/v1/templates/{name}", Op: control.GetTemplate, Summary: "Describe a template, with its capabilities, rules and named commands",
			Params: []router.Param{router.InPath("name", "string", "The template's name.")}, Reply: api.Template{}, Handle: h.get,
		},
	}
}

func (h templateHandlers) list(ctx context.Context, r *router.Request) error {
	all, err := h.templates.All(ctx, r.Caller)
	var list api.TemplateList
	for _, name := range slices.Sorted(maps.Keys(all)) {
		t := all[name]
		list.Templates = append(list.Templates, t.Describe())
	}
	return r.Reply(list, err)
}

func (h templateHandlers) get(ctx context.Context, r *router.Request) error {
	t, err := h.templates.Get(ctx, r.Caller, r.PathValue("name"))
	if err != nil {
		return err
	}
	return r.Reply(t.Describe(), nil)
}
