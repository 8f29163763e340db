package main

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/sandq/sandq/api"
)

// saver puts on this machine a tree whose names and links it cannot trust.
type saver struct {
	root *os.Root
	// taken has each name so far, under the form that its look-alikes share.
	taken map[string]claim
	// made are the new folders, which get their modes and times at the end.
	made []*tar.Header
}

type claim struct {
	name string
	dir  bool
}

// saveLocal saves each entry that it can, whole or not at all, and never through a link.
func saveLocal(folder string, source treeSource, outcome outcomeFunc) error {
	_, err := os.Stat(folder)
	fresh := err != nil
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	s := &saver{root: root, taken: map[string]claim{}}
	err = source(func(header *tar.Header, content io.Reader) error {
		name, in := header.Name, &watchedReader{Reader: content}
		var err error
		if path.Clean(name) != "." || header.Typeflag != tar.TypeDir {
			err = s.save(header, in)
		} else if fresh {
			s.made = append(s.made, header)
		}
		outcome(name, localFailure(name, err))
		return in.err
	})
	for _, header := range slices.Backward(s.made) { // from the inside out, since a mode can close a folder
		if err := s.adorn(header.Name, header); err != nil {
			outcome(header.Name, localFailure(header.Name, err))
		}
	}
	return err
}

// watchedReader keeps the source's failure, which ends the copy, apart from one file's.
type watchedReader struct {
	io.Reader
	err error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

func escapes(name string) bool {
	local := filepath.FromSlash(name)
	return !filepath.IsLocal(local) || slices.Contains(strings.Split(local, string(filepath.Separator)), "..")
}

// linkEscapes takes ".." only at a target's start. After a name, which may be
// another link, the text no longer shows where it leads.
func linkEscapes(name, target string) bool {
	depth := strings.Count(name, "/")
	parts := slices.DeleteFunc(strings.Split(target, "/"), func(part string) bool { return part == "" || part == "." })
	for ; len(parts) > 0 && parts[0] == ".."; parts = parts[1:] {
		depth--
	}
	return path.IsAbs(target) || depth < 0 || len(parts) > 0 && escapes(strings.Join(parts, "/"))
}

func unsafePath(name, why string) *api.Error {
	return api.NewError(api.CodeUnsafePath, "%s: %s", api.Quote(name), why)
}

func (s *saver) save(header *tar.Header, content io.Reader) error {
	if escapes(header.Name) || filepath.Separator != '/' && strings.ContainsRune(header.Name, filepath.Separator) {
		return unsafePath(header.Name, "it leads out of the folder")
	}
	name := path.Clean(header.Name)
	switch {
	case header.Typeflag == tar.TypeSymlink && linkEscapes(name, header.Linkname):
		return unsafePath(name, "its link to "+api.Quote(header.Linkname)+" may lead out of the folder")
	case header.Typeflag == tar.TypeDir:
		made, err := s.mkdir(name)
		if made {
			s.made = append(s.made, header)
		}
		return err
	case header.Typeflag != tar.TypeReg && header.Typeflag != tar.TypeSymlink:
		return notRegular(name)
	}
	if _, err := s.mkdir(path.Dir(name)); err != nil {
		return err
	}
	if other, taken := s.taken[lookAlike(name)]; taken {
		return collision(name, other.name)
	}
	s.taken[lookAlike(name)] = claim{name: name}
	if old, err := s.root.Lstat(name); err == nil && old.IsDir() {
		return syscall.EISDIR
	} else if err == nil && old.Mode().Type()&^fs.ModeSymlink != 0 {
		return notRegular(name)
	}
	partial := path.Join(path.Dir(name), ".sandq-"+api.NewID())
	defer s.root.Remove(partial)
	if err := s.create(partial, header, content); err != nil {
		return err
	}
	return s.root.Rename(partial, name)
}

func (s *saver) create(name string, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeSymlink {
		return s.root.Symlink(filepath.FromSlash(header.Linkname), name)
	}
	file, err := s.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Close(), s.adorn(name, header))
}

func (s *saver) adorn(name string, header *tar.Header) error {
	return cmp.Or(s.root.Chtimes(name, header.ModTime, header.ModTime), s.root.Chmod(name, fs.FileMode(header.Mode).Perm()))
}

// mkdir makes sure that name and each folder above it is a real folder.
func (s *saver) mkdir(name string) (made bool, err error) {
	if name == "." || s.taken[lookAlike(name)] == (claim{name, true}) {
		return false, nil
	}
	if _, err := s.mkdir(path.Dir(name)); err != nil {
		return false, err
	}
	if other, taken := s.taken[lookAlike(name)]; taken && other.name != name {
		return false, collision(name, other.name)
	}
	switch old, missing := s.root.Lstat(name); {
	case missing != nil:
		made, err = true, s.root.Mkdir(name, 0o777)
	case old.Mode().Type() == fs.ModeSymlink:
		err = unsafePath(name, "nothing is saved through a link")
	case !old.IsDir():
		err = syscall.ENOTDIR
	}
	if err != nil {
		return false, err
	}
	s.taken[lookAlike(name)] = claim{name, true}
	return made, nil
}

func collision(name, other string) error {
	return api.NewError(api.CodeFileExists, "%s collides with %s of the same copy", api.Quote(name), api.Quote(other)).
		Suggest("Rename one of the two, or copy it by itself.")
}

// lookAlike is the same for names that some file systems take for one: they
// differ in case, or in how an accent is encoded.
func lookAlike(name string) string {
	if !utf8.ValidString(name) {
		return name
	}
	return norm.NFC.String(strings.ToLower(strings.ToUpper(name)))
}
