package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestBatchRunRefusesWhatWouldLoseDataBeforeItConnects(t *testing.T) {
	s := new(scripted).start(t) // it has no routes for batches
	t.Chdir(t.TempDir())
	check(t, errors.Join(
		os.WriteFile("in", []byte(`{"shell":"true"}`), 0o600), os.Symlink("in", "link"), os.Symlink("nowhere", "dangling"), os.WriteFile("empty", []byte("\n"), 0o600),
		os.WriteFile("later.sandq", []byte(`{"version":2}`), 0o600), os.WriteFile("cut", []byte(`[{"shell":"true"},`), 0o600)))
	for args, want := range map[string]string{
		"in":                          "give -o",
		"in -o link":                  "both the input and the output",
		"in -o dangling":              "--out is a link that leads nowhere",
		"in -o out.gz":                "not compressed",
		"in -o .":                     "is a directory",
		"in -o missing/out":           "cannot write beside",
		"in -o later":                 "another version of sandq, so there is no telling which rows have run. Add --fresh to run them all",
		"in -o out --priority urgent": "Use high, normal or low",
		"empty -o out":                "has no rows",
		"cut -o out --skip-invalid":   "not complete",
	} {
		runCLI(t.Context(), "", strings.Fields("batch run "+args)...).expect(t, 125, "", want)
	}
	if left, _ := filepath.Glob("out*"); len(left) > 0 || len(s.submitted) > 0 {
		t.Errorf("refused runs left %v", left)
	}
}

func TestTheRateLeavesOutRowsThatEndedBeforeTheRun(t *testing.T) {
	p := new(progress)
	p.startPhase("running", 1000)
	p.set(700, 1000, "")
	p.older.at = p.older.at.Add(-100 * time.Hour)
	p.set(800, 1000, "")
	if got := p.text(); !strings.HasPrefix(got, "running 800/1000, 0.0/s, 200h") {
		t.Errorf("got %q", got)
	}
}
