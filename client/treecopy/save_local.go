package treecopy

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

	"github.com/sandq/sandq/api"
)

// saver puts on this machine a tree whose names and links it cannot trust.
type saver struct {
	root *os.Root
	// taken has each name so far, by its collisionKey.
	taken map[string]savedName
	// newFolders get their modes and times at the end.
	newFolders []*tar.Header
}

type savedName struct {
	name string
	dir  bool
}

// saveLocal saves each entry that it can, whole or not at all, and never through a link.
func saveLocal(folder string, source treeSource, outcome outcomeFunc) error {
	_, err := os.Stat(folder)
	isNew := err != nil
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	s := &saver{root: root, taken: map[string]savedName{}}
	err = source(func(header *tar.Header, content io.Reader) error {
		name := header.Name
		in := &sourceReader{Reader: content}
		isTop := path.Clean(name) == "." && header.Typeflag == tar.TypeDir
		var err error
		if !isTop {
			err = s.save(header, in)
		} else if isNew {
			s.newFolders = append(s.newFolders, header)
		}
		outcome(name, localError(name, err))
		return in.err
	})
	for _, header := range slices.Backward(s.newFolders) { // from the inside out, since a folder's mode can deny access to what it has
		if err := s.setModeAndTime(header.Name, header); err != nil {
			outcome(header.Name, localError(header.Name, err))
		}
	}
	return err
}

// sourceReader keeps the source's failure, which ends the copy, apart from one file's.
type sourceReader struct {
	io.Reader
	err error
}

func (r *sourceReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

func (s *saver) save(header *tar.Header, content io.Reader) error {
	if escapes(header.Name) || filepath.Separator != '/' && strings.ContainsRune(header.Name, filepath.Separator) {
		return unsafePathError(header.Name, "it leads out of the folder")
	}
	name := path.Clean(header.Name)
	switch {
	case header.Typeflag == tar.TypeSymlink && linkEscapes(name, header.Linkname):
		return unsafePathError(name, "its link to "+api.Quote(header.Linkname)+" may lead out of the folder")
	case header.Typeflag == tar.TypeDir:
		made, err := s.mkdir(name)
		if made {
			s.newFolders = append(s.newFolders, header)
		}
		return err
	case header.Typeflag != tar.TypeReg && header.Typeflag != tar.TypeSymlink:
		return notRegularError(name)
	}
	if _, err := s.mkdir(path.Dir(name)); err != nil {
		return err
	}
	if other, taken := s.taken[collisionKey(name)]; taken {
		return collisionError(name, other.name)
	}
	s.taken[collisionKey(name)] = savedName{name: name}
	if old, err := s.root.Lstat(name); err == nil && old.IsDir() {
		return syscall.EISDIR
	} else if err == nil && old.Mode().Type()&^fs.ModeSymlink != 0 {
		return notRegularError(name)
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
	return cmp.Or(err, file.Close(), s.setModeAndTime(name, header))
}

func (s *saver) setModeAndTime(name string, header *tar.Header) error {
	return cmp.Or(s.root.Chtimes(name, header.ModTime, header.ModTime), s.root.Chmod(name, fs.FileMode(header.Mode).Perm()))
}

// mkdir makes sure that name and each folder above it is a real folder.
func (s *saver) mkdir(name string) (made bool, err error) {
	if name == "." || s.taken[collisionKey(name)] == (savedName{name, true}) {
		return false, nil
	}
	if _, err := s.mkdir(path.Dir(name)); err != nil {
		return false, err
	}
	if other, taken := s.taken[collisionKey(name)]; taken && other.name != name {
		return false, collisionError(name, other.name)
	}
	old, err := s.root.Lstat(name)
	switch {
	case err != nil:
		made = true
		err = s.root.Mkdir(name, 0o777)
	case old.Mode().Type() == fs.ModeSymlink:
		err = unsafePathError(name, "nothing is saved through a link")
	case !old.IsDir():
		err = syscall.ENOTDIR
	}
	if err != nil {
		return false, err
	}
	s.taken[collisionKey(name)] = savedName{name, true}
	return made, nil
}
