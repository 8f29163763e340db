//go:build linux

package files

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/sandq/sandq/internal/guest/wire"
)

func TestSearchStopsAtEightMiBOfResults(t *testing.T) {
	const each, fit = 1024, 8 << 20 / 1024
	line := strings.Repeat("x", each-entryOverhead-len("f")) + "\n"
	for lines, clipped := range map[int]bool{fit: false, fit + 1: true} {
		f := newFolder(t, "f="+strings.Repeat(line, lines))
		got := f.call(".", wire.FileCall{Search: &wire.Search{Regexp: "x", Limit: 10_000}}, nil).entries
		equal(t, fmt.Sprint("the results of ", lines), len(got)-1, fit)
		equal(t, fmt.Sprint("clipped at ", lines), got[len(got)-1].Clipped, clipped)
	}
}

func TestUnpackEndsAtItsThousandthFailure(t *testing.T) {
	for _, c := range []struct {
		bad, listed int
		saved       int64
	}{{999, 999, 1}, {1000, 1000, 0}, {1001, 1000, 0}} {
		var in bytes.Buffer
		for i := range c.bad {
			must(t, wire.WriteEntry(&in, wire.Entry{Kind: wire.KindPipe, Path: fmt.Sprint(i)}))
		}
		must(t, wire.WriteEntry(&in, wire.Entry{Kind: wire.KindFile, Path: "last", Mode: 0o644}))
		got := newFolder(t).call("to", wire.FileCall{Unpack: true}, &in).entries
		end := got[len(got)-1]
		equal(t, fmt.Sprint("listed, saved and clipped after ", c.bad), fmt.Sprint(len(got)-1, end.Size, end.Clipped), fmt.Sprint(c.listed, c.saved, c.saved == 0))
	}
}
