package outputlimit_test

import (
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/outputlimit"
)

func TestFilterKeepsTheSameBytesWhateverTheSizeOfTheWrites(t *testing.T) {
	const stream = "0123456789"
	for _, c := range []struct {
		limit int64
		keep  api.Keep
		want  string
	}{
		{0, api.KeepHead, ""}, {0, api.KeepEnds, ""}, {1, api.KeepEnds, "0"},
		{3, api.KeepHead, "012"}, {3, api.KeepEnds, "019"}, {4, api.KeepEnds, "0189"},
		{9, api.KeepEnds, "012346789"}, {10, api.KeepEnds, stream}, {10, api.KeepHead, stream}, {30, api.KeepEnds, stream},
	} {
		for size := 1; size <= len(stream); size++ {
			filter := outputlimit.New(c.limit, c.keep)
			got := ""
			for at := 0; at < len(stream); at += size {
				got += string(filter.Head([]byte(stream[at:min(at+size, len(stream))])))
			}
			got += string(filter.Tail())
			if got != c.want || filter.Truncated() != (c.want != stream) {
				t.Errorf("%+v in writes of %d: kept %q, truncated %v", c, size, got, filter.Truncated())
			}
		}
	}
}
