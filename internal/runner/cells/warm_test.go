//go:build linux

package cells

import (
	"testing"

	"github.com/sandq/sandq/internal/guest/wire"
)

func TestFileThatTheInterpreterMightHaveImportedDisturbsIt(t *testing.T) {
	w := warmInterpreter{model: &wire.Warm{Workdir: "/work"}, state: &wire.Warmed{Modules: []string{"json"}}}
	for file, want := range map[string]bool{
		"/work/data.txt": false, "/work/json.txt": false, "/work/helper.py": false,
		"/work/json.py": true, "/work/json/x": true, "/work/json.cpython-313.so": true, "/work/.local/x": true, "/etc/x": true,
	} {
		if got := w.disturbedBy(file); got != want {
			t.Errorf("%s: got %v", file, got)
		}
	}
}

func TestVariableMustBeSetBeforeThePreloadedImportToCount(t *testing.T) {
	for source, want := range map[string]bool{
		"os.environ['A'] = '1'\nimport sys, numpy":        true,
		"os.putenv('A', '1')\nfrom numpy.linalg import x": true,
		"import numpy\nos.environ['A'] = '1'":             false,
		"os.environ['A'] == '1'\nimport numpy":            false,
		"os.environ['A'] = '1'\nimport numpyro":           false,
	} {
		if got := setsVariableBeforeImport([]byte(source), []string{"numpy"}); got != want {
			t.Errorf("%q: got %v", source, got)
		}
	}
}
