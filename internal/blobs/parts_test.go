//go:build linux

package blobs_test

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/queue"
)

func TestPartsAreStoredOnceRepairedAndFreedWithWhatPinsThem(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	parts, chunk, index := f.Parts(tenant), []byte("a chunk"), []byte("an index")
	put := func(data []byte, wantStored bool) string {
		t.Helper()
		digest := api.Digest(data)
		if stored, err := parts.Put(ctx, digest, data, queue.NewWork); err != nil || stored != wantStored {
			t.Fatalf("%q was stored: %t (%v), want %t", data, stored, err, wantStored)
		}
		return digest
	}
	has := func(parts blobs.Parts, digest string, want bool) {
		t.Helper()
		if got, err := parts.Has(ctx, digest); err != nil || got != want {
			t.Fatalf("the part is there: %t (%v), want %t", got, err, want)
		}
	}
	abandon := func(digest string, wantLeft uint64) {
		t.Helper()
		must(t, parts.Abandon(ctx, []string{digest}))
		must(t, f.ledger.Retention.Sweep(ctx, time.Hour))
		if left := f.chunks(t); left != wantLeft {
			t.Fatalf("JetStream holds %d messages, want %d", left, wantLeft)
		}
	}

	below, top := put(chunk, true), put(index, true)
	put(chunk, false)
	has(parts, below, true)
	has(f.Parts("other"), below, false)
	if _, err := f.Parts("other").Open(ctx, below); !errors.Is(err, blobs.ErrNotFound) {
		t.Fatalf("another tenant opens the part: %v", err)
	}
	if _, missing := errors.AsType[*queue.MissingBlobError](parts.Link(ctx, top, []string{below, api.Digest(nil)})); !missing {
		t.Fatal("an index was linked to a part that is not there")
	}
	must(t, parts.Link(ctx, top, []string{below}))
	abandon(below, 2)

	must(t, f.stream.DeleteMsg(ctx, f.stream.CachedInfo().State.FirstSeq))
	has(parts, below, false)
	put(chunk, true)
	abandon(below, 2)
	content, err := parts.Open(ctx, below)
	must(t, err)
	defer content.Close()
	if got, err := io.ReadAll(content); err != nil || !bytes.Equal(got, chunk) {
		t.Fatalf("read %q (%v), want %q", got, err, chunk)
	}

	abandon(top, 0)
	has(parts, below, false)
}
