//go:build linux

package verdicts

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
)

// program is a row of a table: what to run, and its right result.
type program struct {
	name string
	// language is python unless set.
	language string
	code     string
	stdin    string
	// files has text by relative path.
	files map[string]string
	// Of the limits, a bare process gets only the stack. /run_code takes only the
	// timeout and the memory, so a program with any other must leave that way out.
	limits api.Limits

	stdout   string
	exitCode int
	// stderr is a text that stderr must contain.
	stderr string
	// buildError, if set, says that the build must fail, with this text among its messages.
	buildError string

	// usual replaces those of the language's usual commands that it has.
	usual commands
	// only, if set, lists the ways to try. except lists ways to leave out.
	only, except []way
}

// result is what a program did.
type result struct {
	stdout, stderr string
	exitCode       int
	// With buildFailed, stderr has the build's messages.
	buildFailed bool
}

// way is one way to run a program.
type way string

const (
	bare    way = "bare"
	cold    way = "cold"
	warm    way = "warm" // for Python alone
	asCase  way = "case"
	asRow   way = "row"
	runCode way = "run_code"
	session way = "session"
)

var ways = []struct {
	way
	run func(*testing.T, *program) result
}{
	{bare, runBare}, {cold, runCold}, {warm, runWarm}, {asCase, runAsCase}, {asRow, runAsRow}, {runCode, runThroughRunCode}, {session, runInSession},
}

// once is for the variants of a compiled program whose kind is tried in every way elsewhere.
var once = []way{bare, cold}

// check runs each program in each of its ways.
func check(t *testing.T, programs []program) {
	t.Parallel()
	for _, p := range programs {
		p.language = cmp.Or(p.language, api.DefaultLanguage)
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			for _, w := range ways {
				if p.takes(w.way) {
					t.Run(string(w.way), func(t *testing.T) { p.expect(t, w.run(t, &p)) })
				}
			}
		})
	}
}

// in gives all the programs one language.
func in(language string, programs []program) []program {
	for i := range programs {
		programs[i].language = language
	}
	return programs
}

func (p *program) takes(w way) bool {
	if w == warm && p.language != api.DefaultLanguage {
		return false
	}
	return (p.only == nil || slices.Contains(p.only, w)) && !slices.Contains(p.except, w)
}

func (p *program) template() string {
	if _, offered := template.Default().Languages[p.language]; offered {
		return api.DefaultTemplate
	}
	return template.Polyglot
}

func (p *program) expect(t *testing.T, got result) {
	t.Helper()
	switch {
	case p.buildError != "":
		if !got.buildFailed || !strings.Contains(got.stderr, p.buildError) {
			t.Errorf("want a build that fails with %q; got failed=%v with:\n%.3000s", p.buildError, got.buildFailed, got.stderr)
		}
	case got.buildFailed:
		t.Errorf("the build failed:\n%.3000s", got.stderr)
	case got.stdout != p.stdout || got.exitCode != p.exitCode || !strings.Contains(got.stderr, p.stderr):
		t.Errorf("got exit code %d and stdout %.300q (%d bytes)\nwant exit code %d and stdout %.300q (%d bytes), with %q in stderr:\n%.2000s",
			got.exitCode, got.stdout, len(got.stdout), p.exitCode, p.stdout, len(p.stdout), p.stderr, got.stderr)
	}
}
