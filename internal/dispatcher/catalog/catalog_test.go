package catalog

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/template"
)

// manualPinner pins a template only once the test sends it the outcome.
type manualPinner struct{ outcomes chan error }

func (p manualPinner) Pin(ctx context.Context, t *template.Template, _ image.Pinned, _ *template.Revision) (*template.Revision, error) {
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-p.outcomes:
		if err != nil {
			return nil, err
		}
		return new(t.Pin(image.Pinned{Archive: api.Digest(nil)})), nil
	}
}

func (manualPinner) PruneCache(map[string]template.Template) {}

// withEnv returns the one template "app", which is not kept warm.
func withEnv(value string) map[string]template.Template {
	app := template.Default()
	app.Name, app.Env, app.Pool.Min = "app", map[string]string{"V": value}, 0
	return map[string]template.Template{"app": app}
}

// start returns a catalog of withEnv("one"), and the channel of its pinner's outcomes.
func start(t *testing.T) (*Catalog, chan<- error) {
	pinner := manualPinner{make(chan error, 1)}
	c := New(withEnv("one"), pinner, nil, nil, slog.New(slog.DiscardHandler))
	c.Start()
	t.Cleanup(c.Close)
	return c, pinner.outcomes
}

// newJob returns the variable that a new job of "app" gets, or the code of its refusal.
func newJob(t *testing.T, c *Catalog) string {
	entry, refusal := c.Find("team", "app")
	if refusal != nil {
		return string(refusal.Code)
	}
	revision, err := c.RevisionFor(t.Context(), entry, "")
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return string(refusal.Code)
	}
	return revision.Template.Env["V"]
}

func TestAChangedTemplateNeverRunsJobsAsItWas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, outcomes := start(t)
		expect := func(want string) {
			t.Helper()
			if got := newJob(t, c); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
		expect("template_not_ready")
		outcomes <- nil
		expect("one")
		if changed := c.Replace(withEnv("one")); changed != nil {
			t.Errorf("the same templates changed %v", changed)
		}
		expect("one")
		if changed := c.Replace(withEnv("two")); !slices.Equal(changed, []string{"app"}) {
			t.Errorf("a new variable changed %v", changed)
		}
		expect("template_not_ready")
		outcomes <- errors.New("its packages are gone")
		expect("image_unavailable")
		c.Replace(withEnv("three"))
		outcomes <- api.NewError(api.CodeSetupFailed, "it failed")
		expect("setup_failed")
		c.Replace(withEnv("four"))
		outcomes <- nil
		expect("four")
		c.Replace(nil)
		expect("unknown_template")
	})
}

func TestTheOutputOfAFailedSetupHidesWhatMayBeSecret(t *testing.T) {
	env := map[string]string{"KEY": "long-secret", "URL": "https://long-secret@host", "SHORT": "pip"}
	if got := redactedTail("pip: https://long-secret@host, long-secret\n", env); got != "pip: $URL, $KEY" {
		t.Errorf("got %q", got)
	}
	if got := redactedTail("start"+strings.Repeat("x", shownSetupBytes), env); got != strings.Repeat("x", shownSetupBytes) {
		t.Errorf("got %d bytes", len(got))
	}
}
