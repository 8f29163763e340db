package batchrun

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestBatchStateOfVersion1IsReadAndANewerOneIsRefused(t *testing.T) {
	const golden = `{"version":1,"input":"sha256:ab","batch":"b","created_at":"2026-01-02T03:04:05Z","fresh":true,"cursor":"7","done":true}`
	out := filepath.Join(t.TempDir(), "out.jsonl")
	load := func(text string) (state, error) {
		if err := os.WriteFile(out+".sandq", []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		locked, err := lockState(out, false)
		if err != nil {
			return state{}, err
		}
		defer locked.close()
		return locked.state, nil
	}
	want := state{Version: 1, Input: "sha256:ab", Batch: "b", CreatedAt: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Fresh: true, Cursor: "7", Done: true}
	if got, err := load(golden); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v", got, err)
	}
	if _, err := load(strings.Replace(golden, "1", "2", 1)); err == nil || !strings.Contains(err.Error(), "another version of sandq") {
		t.Errorf("got %v", err)
	}
}
