package dispatcher

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
)

func TestEveryRouteIsPublicOrHasAScope(t *testing.T) {
	for _, protocol := range protocols(new(control.Control), nil, nil) {
		for _, r := range protocol.Routes {
			if !r.Public && !slices.Contains(api.Scopes(), r.Op.Scope) {
				t.Errorf("%s %s has the scope %q", r.Method, r.Path, r.Op.Scope)
			}
			if r.Public && strings.HasPrefix(r.Path, "/v1/") && r.Path != "/v1/ping" {
				t.Errorf("%s %s is public", r.Method, r.Path)
			}
		}
	}
}
