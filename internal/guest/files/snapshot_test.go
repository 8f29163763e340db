//go:build linux

package files

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/sandq/sandq/internal/guest/wire"
)

// A folder that is moved away and back changes no ctime below it.
func TestSegmentLosesItsStampIfItsFolderIsAwayWhileItIsRead(t *testing.T) {
	for name, replacement := range map[string]string{"nothing in its place": "", "another in its place": "other"} {
		f := newFolder(t, "dir/file=mine", "other/file=else")
		found, err := lookUp(f.at("dir/file"), "dir/file", false)
		must(t, err)
		must(t, os.Rename(f.at("dir"), f.at("away")))
		if replacement != "" {
			must(t, os.Rename(f.at(replacement), f.at("dir")))
		}
		var out bytes.Buffer
		w := &layerWriter{from: source{root: f.dir}, out: &out, buffer: make([]byte, maxXattrBytes), stamped: true}
		must(t, w.write(found))

		var last wire.Entry
		for entries := wire.ReadEntries(&out); ; {
			entry, err := entries.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			must(t, err)
			last = entry
		}
		equal(t, name, last.Kind, wire.KindSpoiled)
	}
}

func TestSnapshotOfARootIsNotRestoredToAFolder(t *testing.T) {
	var layer bytes.Buffer
	must(t, wire.WriteEntry(&layer, sourceOf(&wire.FileCall{}).opening()))
	must(t, wire.WriteEntry(&layer, wire.Entry{Kind: wire.KindDir, Path: "etc"}))
	f := newFolder(t)
	reply := Serve(t.Context(), &wire.FileCall{Restore: true, Folder: f.dir}, &layer, io.Discard)
	if reply.FileFault == nil || !strings.Contains(reply.FileFault.Reason, "runtime process") {
		t.Errorf("want a refusal, got %v", reply.FileFault)
	}
	f.has()
}

func TestSnapshotFailsOnceItsNamesOutgrowTheirBudget(t *testing.T) {
	f := newFolder(t, "a/1=", "a/2=", "b/1=", "b/2=")
	take := func() error {
		return snapshot(t.Context(), source{root: f.dir, budget: &nameBudget{left: 4 * nameCost("a")}}, &wire.Segments{}, io.Discard)
	}
	must(t, take()) // the names in a are let go before b is read
	must(t, os.WriteFile(f.at("b/3"), nil, 0o644))
	if err := take(); err == nil || fault(err).Problem != wire.TooLarge {
		t.Errorf("want too_large, got %v", err)
	}
}
