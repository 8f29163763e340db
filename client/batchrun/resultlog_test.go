package batchrun

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/jsonl"
)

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
		log, err := openResultLog(path, "b", "")
		check(t, err)
		for i, id := range []string{"x", "y", "z"} {
			check(t, log.add(&api.Job{JobInfo: api.JobInfo{ID: id, Batch: "b", Line: int64(2 - i%2), Status: api.StatusFailed}}))
		}
		check(t, errors.Join(log.sortInto(path), log.file.Close()))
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
		_, err := openResultLog(path, "b", "")
		if got, _ := os.ReadFile(path); !errors.Is(err, errForeignLine) || string(got) != content {
			t.Errorf("%q became %q, with %v", content, got, err)
		}
	}
}
