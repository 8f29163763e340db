//go:build linux

package files

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/guest/wire"
)

// search returns a word for each result, and "..." if there are more.
func (f folder) search(name string, search wire.Search) string {
	search.Limit = cmp.Or(search.Limit, 100)
	got := f.call(name, wire.FileCall{Search: &search}, nil)
	words := []string{string(got.problem)}
	for _, entry := range got.entries {
		switch {
		case entry.Kind == wire.KindEnd && entry.Clipped:
			words = append(words, "...")
		case entry.Binary:
			words = append(words, entry.Path+":binary")
		case entry.Line > 0:
			words = append(words, fmt.Sprintf("%s:%d:%s", entry.Path, entry.Line, entry.Text))
		default:
			words = append(words, entry.Path)
		}
	}
	return strings.TrimSpace(strings.Join(words, " "))
}

func TestListAndGlob(t *testing.T) {
	f := newFolder(t, ".git/x.py=", "a.py=", "loop->.", "src/b.py=", "src/deep/\xff.py=", "z/", unfinishedPrefix+"1=")
	for _, c := range []struct {
		name   string
		search wire.Search
		want   string
	}{
		{".", wire.Search{Depth: 1}, ".git a.py loop src z"},
		{".", wire.Search{Depth: 1, Limit: 5}, ".git a.py loop src z"},
		{".", wire.Search{Depth: 9, Limit: 6}, ".git a.py loop src z .git/x.py ..."},
		{"loop", wire.Search{Depth: 9, Exclude: "{.git,b.*}"}, "a.py loop src z src/deep src/deep/\xff.py"},
		{"z", wire.Search{Depth: 1}, ""},
		{"missing", wire.Search{Depth: 1}, "not_found"},
		{"a.py", wire.Search{Depth: 1}, "not_dir"},
		{".", wire.Search{Glob: "*.py"}, "a.py"},
		{".", wire.Search{Glob: "**/**/*.py", Exclude: ".git"}, "a.py src/b.py src/deep/\xff.py"},
		{".", wire.Search{Glob: "src/*"}, "src/b.py src/deep"},
		{".", wire.Search{Glob: "**/*.py", Limit: 1}, "a.py ..."},
		{"missing", wire.Search{Glob: "*"}, "not_found"},
	} {
		equal(t, fmt.Sprintf("%s %+v", c.name, c.search), f.search(c.name, c.search), c.want)
	}
}

func TestGrep(t *testing.T) {
	f := newFolder(t, "a:b.txt=x\n-n\r\n", "image=\x00-n\n-n", "link->a:b.txt", "src/a.py=\n-N", "src/deep/b.py=-n", "test/src/c.py=-n\n")
	for _, c := range []struct {
		name   string
		search wire.Search
		want   string
	}{
		{".", wire.Search{Regexp: "-n$"}, "a:b.txt:2:-n image:binary src/deep/b.py:1:-n test/src/c.py:1:-n"},
		{".", wire.Search{Regexp: "(?i)-n", Glob: "src/*.py"}, "src/a.py:2:-N"},
		{".", wire.Search{Regexp: "-n", Glob: "src/**/*.py"}, "src/deep/b.py:1:-n"},
		{".", wire.Search{Regexp: "-n", Glob: "*.py", Exclude: "deep"}, "test/src/c.py:1:-n"},
		{".", wire.Search{Regexp: "-n", Limit: 1}, "a:b.txt:2:-n ..."},
		{".", wire.Search{Regexp: "^$"}, "src/a.py:1:"},
		{"link", wire.Search{Regexp: "x"}, ".:1:x"},
		{"missing", wire.Search{Regexp: "x"}, "not_found"},
	} {
		equal(t, fmt.Sprintf("%s %+v", c.name, c.search), f.search(c.name, c.search), c.want)
	}
	late := f.call(".", wire.FileCall{Timeout: time.Nanosecond, Search: &wire.Search{Regexp: "nowhere", Limit: 1}}, nil)
	equal(t, "out of time", late.entries[0].Clipped, true)
}

func TestGrepShowsThePartOfALongLineThatMatches(t *testing.T) {
	for _, size := range []int{2 * maxTextBytes, bufferBytes - 3, 2*bufferBytes - 6} {
		pad := strings.Repeat("x", size)
		got := newFolder(t, "f=first\n"+pad+"needle"+pad+"\nneedle").search("f", wire.Search{Regexp: "needle"})
		want := fmt.Sprintf(`^\.:2:x{%d}needlex{%d} \.:3:needle$`, leadBytes, maxTextBytes-leadBytes-len("needle"))
		equal(t, got, regexp.MustCompile(want).MatchString(got), true)
	}
}
