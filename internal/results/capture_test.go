package results

import (
	"bytes"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/sandq/sandq/api"
)

func TestCaptureKeepsTheSameBytesHoweverTheyAreWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 60).Draw(t, "limit")
		keep := rapid.SampledFrom([]api.Keep{api.KeepHead, api.KeepEnds}).Draw(t, "keep")
		c := newCapture(api.Stdout, int64(limit), keep)
		var written, got []byte
		take := func(ended bool) {
			chunk, offset := c.take(ended)
			if offset != int64(len(got)) {
				t.Fatalf("a chunk at %d follows %d bytes", offset, len(got))
			}
			got = append(got, chunk...)
		}
		for _, piece := range rapid.SliceOf(rapid.SliceOfN(rapid.Byte(), 0, 40)).Draw(t, "writes") {
			c.write(piece)
			if written = append(written, piece...); rapid.Bool().Draw(t, "take") {
				take(false)
			}
		}
		c.end()
		take(true)
		want := written[:min(limit, len(written))]
		if keep == api.KeepEnds && len(written) > limit {
			want = bytes.Join([][]byte{written[:limit-limit/2], written[len(written)-limit/2:]}, nil)
		}
		if !bytes.Equal(got, want) || !bytes.Equal(c.start, want) || c.filter.Truncated() != (len(written) > limit) {
			t.Fatalf("kept %q, start %q, truncated %v; want %q", got, c.start, c.filter.Truncated(), want)
		}
	})
}

func TestEveryChunkOfATextIsText(t *testing.T) {
	text := []byte(strings.Repeat("a€😀", MaxChunkBytes/3))
	c := newCapture(api.Stdout, 1<<30, api.KeepHead)
	var got []byte
	for _, piece := range [][]byte{text[:2], text[2:7], text[7:]} {
		c.write(piece)
		for chunk, _ := c.take(false); len(chunk) > 0; chunk, _ = c.take(false) {
			if got = append(got, chunk...); !utf8.Valid(chunk) || len(chunk) > MaxChunkBytes {
				t.Fatalf("the chunk of %d bytes that ends at %d is too long or splits a character", len(chunk), len(got))
			}
		}
	}
	if !bytes.Equal(got, text) {
		t.Errorf("got %d of %d bytes", len(got), len(text))
	}
}
