// Package template owns the operator's named environments: their YAML file,
// their defaults, and the revisions that jobs are pinned to.
package template

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
)

// DefaultGroup is the group of templates and workers that name none.
const DefaultGroup = "default"

// Template is a validated environment with every default filled in.
type Template struct {
	Name  string `json:"name"`
	Group string `json:"group"`
	// Runtime is empty for runc.
	Runtime string `json:"runtime,omitempty"`
	// Source matters only to dispatchers, which pin it.
	Source      Source              `json:"-"`
	Images      []string            `json:"images,omitempty"`
	Env         map[string]string   `json:"env,omitempty"`
	User        string              `json:"user,omitempty"`
	Workdir     string              `json:"workdir,omitempty"`
	Languages   map[string]Language `json:"languages"`
	Limits      api.Limits          `json:"limits"`
	BuildLimits api.Limits          `json:"build_limits"`
	MaxLimits   api.Limits          `json:"max_limits"`
	Pool        Pool                `json:"pool"`
	// Preload is what a warm interpreter imports. Without any, the template has none.
	Preload []string `json:"preload,omitempty"`
	// Guarded says that callers cannot run programs of their own.
	Guarded bool   `json:"guarded,omitempty"`
	Policy  Policy `json:"-"`
	// Tenants are those that may use the template, or nil for all. Like Policy, they are no part of a revision.
	Tenants []string `json:"-"`
	// Network is a valid allow-list, or nil for no network.
	Network []string `json:"network,omitempty"`
}

// Source is where a template's image comes from. Packages may have a Reference
// too, which is pulled where they cannot be built. Otherwise one is set.
type Source struct {
	Packages  []string
	Tarball   string
	Reference string
	Login     image.Login
	// Setup, unless nil, adds a layer to that image.
	Setup *Setup
}

// Pool says how many sandboxes a worker keeps ready, and for how long it uses each.
type Pool struct {
	Min     int     `json:"min"`
	MaxJobs int     `json:"max_jobs"`
	MaxAgeS float64 `json:"max_age_s"`
}

// Serves reports whether a tenant may use the template.
func (t *Template) Serves(tenant string) bool {
	return t.Tenants == nil || slices.Contains(t.Tenants, tenant)
}

// AllowsImage reports whether a job may replace the template's image with ref.
func (t *Template) AllowsImage(ref string) bool {
	return slices.ContainsFunc(t.Images, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, ref) })
}

// Describe returns what callers may know of the template.
func (t *Template) Describe() api.Template {
	described := api.Template{
		Name: t.Name, Group: t.Group, Images: t.Images, Limits: t.Limits, MaxLimits: t.MaxLimits,
		Languages: slices.Sorted(maps.Keys(t.Languages)), Capabilities: t.Capabilities(),
		Runtime: t.RuntimeName(), Isolation: api.IsolationOf(t.Runtime),
	}
	described.LanguageCommands = map[string]api.Language{}
	for name, l := range t.Languages {
		described.LanguageCommands[name] = api.Language{File: l.File, Build: l.Build, Run: l.Run, Env: l.Env}
	}
	t.Policy.describe(&described)
	return described
}

// Revision is a template with its image pinned. It never changes.
type Revision struct {
	// ID is a hash of the rest.
	ID       string       `json:"id"`
	Template Template     `json:"template"`
	Image    image.Pinned `json:"image"`
}

// Pin returns the revision of the template with this image.
func (t *Template) Pin(pinned image.Pinned) Revision {
	pinned.Owner = ""
	if t.Tenants != nil && pinned.Login.Username != "" {
		pinned.Owner = t.Name
	}
	revision := Revision{Template: *t, Image: pinned}
	canonical, err := json.Marshal(revision) // unlike msgpack, it sorts maps
	if err != nil {
		panic(err) // validation has ruled out the numbers that JSON lacks
	}
	sum := sha256.Sum256(canonical)
	revision.ID = fmt.Sprintf("%x", sum[:8])
	return revision
}
