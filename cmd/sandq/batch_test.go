package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/jsonl"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheDigestFollowsTheMeaningOfRowsAndDefaults(t *testing.T) {
	digest := func(file string, defaults api.BatchDefaults) string {
		in, err := readBatch("f", strings.NewReader(file), defaults, func(jsonl.Place, *api.Error) {})
		check(t, err)
		check(t, in.spool.Close())
		return in.digest
	}
	const first, second = `{"limits":{"memory_mb":64},"shell":"é"}`, `{"argv":["b"],"env":{"A":"1","B":"2"}}`
	// Stored states hold this digest, so its recipe is spelled out here.
	want := fmt.Sprintf("%x", sha256.Sum256([]byte("{}\n1 "+first+"\n2 "+second)))
	respelled := `{ "shell": "\u00e9", "stdin": null, "labels": {}, "limits": {"memory_mb": 64.0} }`
	for file, same := range map[string]bool{
		first + "\n" + second: true,
		"\uFEFF" + respelled + "\r\n" + `{"env":{"B":"2","A":"1"},"argv":["b"]}` + "\r\n\r\n": true,
		"[\n" + first + ",\n" + second + "]":                                                  true,
		second + "\n" + first:                                                                 false,
		first + "\n\n" + second:                                                               false,
		first + "\n" + strings.Replace(second, "2", "3", 1):                                   false,
	} {
		if got := digest(file, api.BatchDefaults{}); (got == want) != same {
			t.Errorf("%q: is the same batch: %v, want %v", file, got == want, same)
		}
	}
	if digest(first+"\n"+second, api.BatchDefaults{Limits: api.Limits{TimeoutS: 1}}) == want {
		t.Error("other defaults give the same batch")
	}
}

func resultLine(t *testing.T, batch string, line int64, id string) string {
	data, err := jsonl.Marshal(api.Job{JobInfo: api.JobInfo{ID: id, Batch: batch, Line: line, Status: api.StatusFailed}})
	check(t, err)
	return string(data)
}

func TestAnOutputCutAtAnyByteIsCompletedInOrder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	two, one, retried := resultLine(t, "b", 2, "x"), resultLine(t, "b", 1, "y"), resultLine(t, "b", 2, "z")
	whole := two + one + retried
	for _, cut := range []int{0, 3, 40, len(two) - 1, len(two), len(two) + 1, len(whole) - 1, len(whole)} {
		check(t, os.WriteFile(path, []byte(whole[:cut]), 0o640))
		log, err := openResultLog(path, "b")
		check(t, err)
		for i, id := range []string{"x", "y", "z"} {
			check(t, log.add(&api.Job{JobInfo: api.JobInfo{ID: id, Batch: "b", Line: int64(2 - i%2), Status: api.StatusFailed}}))
		}
		check(t, errors.Join(log.tidy(path), log.file.Close()))
		got, _ := os.ReadFile(path)
		if info, _ := os.Stat(path); string(got) != one+retried || info.Mode().Perm() != 0o640 {
			t.Errorf("cut at %d: got %s, with the mode %v", cut, got, info.Mode())
		}
	}
}

func TestAnOutputWithOtherContentIsNotTouched(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	own := resultLine(t, "b", 1, "x")
	for _, content := range []string{"notes", "notes\n", own + "notes", own + resultLine(t, "other", 2, "y")} {
		check(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := openResultLog(path, "b")
		if got, _ := os.ReadFile(path); !errors.Is(err, errForeignLine) || string(got) != content {
			t.Errorf("%q became %q, with %v", content, got, err)
		}
	}
}

func TestBatchRunRefusesWhatWouldLoseDataBeforeItConnects(t *testing.T) {
	s := new(scripted).start(t) // it has no routes for batches
	t.Chdir(t.TempDir())
	check(t, errors.Join(
		os.WriteFile("in", []byte(`{"shell":"true"}`), 0o600), os.Symlink("in", "link"), os.WriteFile("empty", []byte("\n"), 0o600),
		os.WriteFile("later.sandq", []byte(`{"version":2}`), 0o600), os.WriteFile("cut", []byte(`[{"shell":"true"},`), 0o600)))
	for args, want := range map[string]string{
		"in":                          "give -o",
		"in -o link":                  "both the input and the output",
		"in -o out.gz":                "not compressed",
		"in -o .":                     "is a directory",
		"in -o missing/out":           "cannot write beside",
		"in -o later":                 "another version",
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
	p.phase("running", 1000)
	p.set(700, 1000, "")
	p.older.at = p.older.at.Add(-100 * time.Hour)
	p.set(800, 1000, "")
	if got := p.text(); !strings.HasPrefix(got, "running 800/1000, 0.0/s, 200h") {
		t.Errorf("got %q", got)
	}
}
