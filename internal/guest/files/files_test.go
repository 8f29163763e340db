//go:build linux

package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%.200s: got %.300q, want %.300q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// folder is a temporary folder in place of a cell's root.
type folder struct {
	*testing.T
	dir string
}

// newFolder takes "name=content", "name/" and "name->target".
func newFolder(t *testing.T, specs ...string) folder {
	f := folder{t, t.TempDir()}
	for _, spec := range specs {
		name, content, isFile := strings.Cut(spec, "=")
		name, target, isLink := strings.Cut(name, "->")
		must(t, os.MkdirAll(filepath.Dir(f.dir+"/"+name), 0o755))
		if isFile {
			must(t, os.WriteFile(f.at(name), []byte(content), 0o644))
		} else if isLink {
			must(t, os.Symlink(target, f.at(name)))
		}
	}
	return f
}

func (f folder) at(name string) string { return filepath.Join(f.dir, name) }

// has checks all that is in the folder, in the form that newFolder takes.
func (f folder) has(want ...string) {
	f.Helper()
	var got []string
	must(f.T, filepath.WalkDir(f.dir, func(full string, entry fs.DirEntry, err error) error {
		name, _ := filepath.Rel(f.dir, full)
		switch {
		case name == ".":
		case entry.IsDir():
			got = append(got, name+"/")
		case entry.Type() == fs.ModeSymlink:
			target, _ := os.Readlink(full)
			got = append(got, name+"->"+target)
		default:
			content, _ := os.ReadFile(full)
			got = append(got, name+"="+string(content))
		}
		return err
	}))
	equal(f.T, "the folder", strings.Join(got, " "), strings.Join(want, " "))
}

// answer is a call's entries, with their content in Text.
type answer struct {
	entries []wire.Entry
	problem wire.FileProblem
}

func (f folder) call(name string, call wire.FileCall, in io.Reader) (a answer) {
	f.Helper()
	var out bytes.Buffer
	call.Path = f.at(name)
	if reply := Serve(f.Context(), &call, in, &out); reply.FileFault != nil {
		a.problem = reply.FileFault.Problem
	}
	for entries := wire.ReadEntries(&out); ; {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return a
		}
		content, readErr := io.ReadAll(entries)
		must(f.T, errors.Join(err, readErr))
		entry.Text += string(content)
		a.entries = append(a.entries, entry)
	}
}

func TestReadReturnsThePartAskedForAndCapsOnlyThat(t *testing.T) {
	long := strings.Repeat("x", bufferBytes+5) + "\n"
	f := newFolder(t, "a=one\ntwo\r\n\nfour", "long="+long+long+"end\n", "empty=", "dir/", "link->a")
	must(t, unix.Mkfifo(f.at("pipe"), 0o644))
	for _, c := range []struct {
		name string
		read wire.Read
		want string
	}{
		{"link", wire.Read{Limit: 14}, "one\ntwo\r\n\nfour"},
		{"a", wire.Read{Limit: 13}, "too_large"},
		{"a", wire.Read{Offset: 4, Length: 3, Limit: 3}, "two"},
		{"a", wire.Read{Offset: -4, Limit: 4}, "four"},
		{"a", wire.Read{Offset: -99, Length: 3, Limit: 3}, "one"},
		{"a", wire.Read{Offset: 99}, ""},
		{"a", wire.Read{FirstLine: 2, Lines: 2, Limit: 6}, "two\r\n\n"},
		{"a", wire.Read{FirstLine: 4, Lines: 9, Limit: 4}, "four"},
		{"a", wire.Read{FirstLine: 5}, ""},
		{"long", wire.Read{FirstLine: 3, Limit: 4}, "end\n"},
		{"long", wire.Read{Lines: 1, Limit: 100}, "too_large"},
		{"empty", wire.Read{Lines: 1}, ""},
		{"missing", wire.Read{}, "not_found"},
		{"dir", wire.Read{}, "is_dir"},
		{"a/b", wire.Read{}, "not_dir"},
		{"pipe", wire.Read{}, "not_regular"},
	} {
		got := f.call(c.name, wire.FileCall{Read: &c.read}, nil)
		text := string(got.problem)
		for _, entry := range got.entries {
			text += entry.Text
		}
		equal(t, fmt.Sprintf("%s %+v", c.name, c.read), text, c.want)
	}
}

func TestWriteKeepsModesAndLinksAndMakesFolders(t *testing.T) {
	f := newFolder(t, "script=old", "link->script", "dangling->new/target")
	must(t, os.Chmod(f.at("script"), 0o750))
	mode := func(name string, write wire.Write, content string) uint32 {
		got := f.call(name, wire.FileCall{Write: &write}, strings.NewReader(content))
		if got.problem != "" {
			t.Fatalf("%s: %s", name, got.problem)
		}
		return got.entries[0].Mode
	}
	long := strings.Repeat("y", 2*bufferBytes)
	equal(t, "mode kept", mode("link", wire.Write{}, "new"), 0o750)
	equal(t, "default mode", mode("dangling", wire.Write{}, ""), 0o644)
	equal(t, "mode given", mode("a/b/c", wire.Write{Mode: new(uint32(0o606))}, "1"), 0o606)
	equal(t, "mode after append", mode("a/b/c", wire.Write{Append: true}, long), 0o606)
	mode("log/x", wire.Write{Append: true}, "2")
	equal(t, "over a folder", f.call("a", wire.FileCall{Write: &wire.Write{}}, strings.NewReader("x")).problem, wire.IsDir)
	equal(t, "inside a file", f.call("script/x", wire.FileCall{Write: &wire.Write{}}, strings.NewReader("x")).problem, wire.NotDir)
	f.has("a/", "a/b/", "a/b/c=1"+long, "dangling->new/target", "link->script", "log/", "log/x=2", "new/", "new/target=", "script=new")
}

func TestContentThatBreaksOffChangesNothing(t *testing.T) {
	f := newFolder(t, "old=kept")
	for _, name := range []string{"old", "new/folder/file"} {
		for _, write := range []wire.Write{{}, {Append: true}} {
			for _, size := range []int{0, 10, 3 * bufferBytes} {
				content := io.MultiReader(bytes.NewReader(make([]byte, size)), iotest.ErrReader(io.ErrUnexpectedEOF))
				equal(t, name, f.call(name, wire.FileCall{Write: &write}, content).problem, wire.Unreadable)
			}
		}
	}
	f.has("old=kept")
}

func TestMakeMoveAndRemove(t *testing.T) {
	f := newFolder(t, "a=1", "b=2", "dir/x=3", "link->dir")
	move := func(to string, overwrite bool) wire.FileCall {
		return wire.FileCall{Move: &wire.Move{To: f.at(to), Overwrite: overwrite}}
	}
	mkdir, remove := wire.FileCall{Mkdir: &wire.Mkdir{}}, wire.FileCall{Remove: &wire.Remove{}}
	removeAll := wire.FileCall{Remove: &wire.Remove{Recursive: true}}
	for i, step := range []struct {
		name string
		call wire.FileCall
		want wire.FileProblem
	}{
		{"m/n", mkdir, ""}, {"m/n", mkdir, ""}, {"link", mkdir, ""}, {"a", mkdir, wire.Exists},
		{"a", move("b", false), wire.Exists}, {"a", move("b", true), ""}, {"a", move("never/c", false), wire.NotFound},
		{"b", move("dir", true), wire.IsDir}, {"dir", move("link/in/deep", false), wire.Invalid},
		{"link", removeAll, ""}, {"dir", move("new/place", false), ""},
		{"m", remove, wire.NotEmpty}, {"m", removeAll, ""}, {"m", removeAll, wire.NotFound},
	} {
		equal(t, fmt.Sprint("step ", i), f.call(step.name, step.call, nil).problem, step.want)
	}
	f.has("b=1", "new/", "new/place/", "new/place/x=3")
}

func TestUnpackSavesNothingOutsideOrThroughALink(t *testing.T) {
	f := newFolder(t, "outside/", "to/old->../outside", "to/replaced->../outside/x")
	var in bytes.Buffer
	add := func(kind wire.Kind, name, target string) {
		entry := wire.Entry{Kind: kind, Path: name, Target: target, Mode: 0o750}
		if kind == wire.KindFile {
			entry.Length = 1
		}
		must(t, wire.WriteEntry(&in, entry))
		in.WriteString("x"[:entry.Length])
	}
	add(wire.KindFile, "./deep/er/file", "")
	add(wire.KindHardLink, "hard", "deep/er/file")
	add(wire.KindSymlink, "link", "../outside")
	add(wire.KindFile, "replaced", "")
	for _, name := range []string{"../outside/a", f.at("outside/b"), "link/c", "old/d", "deep", "hard/e"} {
		add(wire.KindFile, name, "")
	}
	add(wire.KindHardLink, "f", "../outside")
	add(wire.KindPipe, "g", "")
	got := f.call("to", wire.FileCall{Unpack: true}, &in).entries
	var problems []string
	for _, entry := range got[:len(got)-1] {
		problems = append(problems, string(entry.Fault.Problem))
	}
	equal(t, "problems", strings.Join(problems, " "), "unsafe unsafe unsafe unsafe is_dir not_dir unsafe not_regular")
	equal(t, "saved", got[len(got)-1].Size, 4)
	f.has("outside/", "to/", "to/deep/", "to/deep/er/", "to/deep/er/file=x", "to/hard=x", "to/link->../outside", "to/old->../outside", "to/replaced=x")
}
