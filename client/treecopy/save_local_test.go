package treecopy

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sandq/sandq/api"
)

// treeOf takes "name=content", "name/" and "name->target".
func treeOf(specs ...string) treeSource {
	return func(put putEntry) error {
		for _, spec := range specs {
			header := &tar.Header{Typeflag: tar.TypeDir, Name: spec, Mode: 0o4751}
			name, content, isFile := strings.Cut(spec, "=")
			if isFile {
				header.Typeflag, header.Name = tar.TypeReg, name
			} else if name, target, isLink := strings.Cut(spec, "->"); isLink {
				header.Typeflag, header.Name, header.Linkname = tar.TypeSymlink, name, target
			}
			if err := put(header, strings.NewReader(content)); err != nil {
				return err
			}
		}
		return nil
	}
}

// treeAt describes a folder in the form that treeOf takes.
func treeAt(t *testing.T, dir string) string {
	t.Helper()
	var specs []string
	err := readLocal(dir, "", func(header *tar.Header, content io.Reader) error {
		switch header.Typeflag {
		case tar.TypeDir:
			specs = append(specs, header.Name+"/")
		case tar.TypeSymlink:
			specs = append(specs, header.Name+"->"+header.Linkname)
		default:
			data, err := io.ReadAll(content)
			specs = append(specs, header.Name+"="+string(data))
			return err
		}
		return nil
	}, func(_ string, cause *api.Error) { t.Error(cause) })
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(specs[1:], " ")
}

func TestSavingRefusesEachUnsafeOrCollidingPathAndKeepsTheRest(t *testing.T) {
	base := t.TempDir()
	dir := filepath.Join(base, "to")
	if err := errors.Join(os.Mkdir(dir, 0o700), os.Symlink("..", dir+"/mine"), os.Symlink("../victim", dir+"/replaced")); err != nil {
		t.Fatal(err)
	}
	const saved, unsafe, collides = api.Code(""), api.CodeUnsafePath, api.CodeFileExists
	var specs []string
	var want, got []api.Code
	for _, c := range []struct {
		spec string
		code api.Code
	}{
		{"./", saved}, {"d/", saved}, {"d/e/run=1", saved}, {"d/up->..", saved}, {"d/dangling->../no/where", saved}, {"replaced=2", saved},
		{"../out=x", unsafe}, {"d/../../out=x", unsafe}, {base + "/out=x", unsafe},
		{"abs->/etc", unsafe}, {"d/far->../..", unsafe}, {"twice->d/up/..", unsafe}, {"d/up/through=x", unsafe}, {"mine/out=x", unsafe},
		{"d/e/run=x", collides}, {"d/e/RUN=x", collides}, {"D/", collides}, {"D/other=x", collides}, {"d=x", collides},
		{"\u00e9=3", saved}, {"e\u0301=x", collides},
	} {
		specs, want = append(specs, c.spec), append(want, c.code)
	}
	err := saveLocal(dir, treeOf(specs...), func(_ string, cause *api.Error) {
		if got = append(got, saved); cause != nil {
			got[len(got)-1] = cause.Code
		}
	})
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v\nwant %q", got, err, want)
	}
	const tree = "to/ to/d/ to/d/dangling->../no/where to/d/e/ to/d/e/run=1 to/d/up->.. to/mine->.. to/replaced=2 to/\u00e9=3"
	if got := treeAt(t, base); got != tree {
		t.Errorf("got %s", got)
	}
	for name, mode := range map[string]fs.FileMode{".": fs.ModeDir | 0o700, "d": fs.ModeDir | 0o751, "d/e/run": 0o751} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode() != mode {
			t.Errorf("%s: want mode %v, got %v, %v", name, mode, info, err)
		}
	}
}

func TestDownloadThatBreaksOffLeavesTheOldFile(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/a", []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := saveLocal(dir, func(put putEntry) error {
		return put(&tar.Header{Typeflag: tar.TypeReg, Name: "a"}, io.MultiReader(strings.NewReader("new"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	}, func(name string, cause *api.Error) {
		if cause == nil {
			t.Errorf("%s is said to be saved", name)
		}
	})
	if got := treeAt(t, dir); !errors.Is(err, io.ErrUnexpectedEOF) || got != "a=old" {
		t.Errorf("got %s, %v", got, err)
	}
}
