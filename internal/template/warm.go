package template

import (
	"regexp"
	"slices"

	"github.com/sandq/sandq/api"
)

const maxPreload = 256

var moduleName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$`)

// usualModules are in every Python 3.7 or later, and keep nothing that forks must not share.
var usualModules = []string{
	"bisect", "collections", "copy", "functools", "heapq", "itertools", "json", "math", "operator", "random", "re", "string", "typing",
}

// SplitPreload returns the modules that sandq preloads unasked, and those that the template names.
func (t *Template) SplitPreload() (usual, own []string) {
	n := len(usualModules)
	if len(t.Preload) < n || !slices.Equal(t.Preload[:n], usualModules) {
		return nil, t.Preload
	}
	return t.Preload[:n], t.Preload[n:]
}

// resolveWarm sets the modules to preload, which are none if jobs are not to be forks.
func (e entry) resolveWarm(t *Template) *api.Error {
	_, builtin := builtins()[t.Name]
	asked := len(e.Preload) > 0 || e.Warm != nil && *e.Warm
	if len(e.Preload) > maxPreload {
		return api.Exceeded("preload", maxPreload, "has %d modules, above the limit of %d", len(e.Preload), maxPreload).
			Suggest("List only those that are slow to import. Each brings along what it imports.")
	}
	for _, name := range e.Preload {
		if len(name) > 255 || !moduleName.MatchString(name) {
			return api.Invalid("preload", "has %s, which is not a module's name", api.Quote(name)).
				Suggest("Write each as after \"import\", such as [numpy, scipy.stats].")
		}
	}
	if e.Warm != nil && !*e.Warm || !asked && !builtin {
		return nil
	}
	switch {
	case len(t.Languages[api.DefaultLanguage].Build) > 0 && asked:
		return api.Invalid("warm", "does not go with a python language that has a build").Suggest("Remove the build, or set warm: false.")
	case len(t.Languages[api.DefaultLanguage].Build) == 0 && t.Pool.MaxJobs > 1:
		t.Preload = slices.Concat(usualModules, e.Preload)
	}
	return nil
}
