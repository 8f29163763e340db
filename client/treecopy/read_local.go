package treecopy

import (
	"archive/tar"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// readLocal gives put each entry of a tree on this machine. It follows a link at top, and no other.
func readLocal(top, exclude string, put putEntry, fail outcomeFunc) error {
	top, err := filepath.EvalSymlinks(top)
	if err != nil {
		return err
	}
	return filepath.WalkDir(top, func(full string, entry fs.DirEntry, err error) error {
		name, _ := filepath.Rel(top, full)
		name = filepath.ToSlash(name)
		if err == nil && excluded(exclude, name) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		var header *tar.Header
		var file *os.File
		if err == nil {
			header, file, err = openEntry(full, entry)
		}
		if err != nil {
			fail(name, localError(full, err))
			return nil
		}
		if file != nil {
			defer file.Close()
		}
		header.Name = name
		return put(header, file)
	})
}

// excluded matches as a session does: a glob without a slash is matched against the last part of the name.
func excluded(glob, name string) bool {
	glob = strings.TrimSuffix(glob, "/")
	if !strings.Contains(glob, "/") {
		name = path.Base(name)
	}
	return glob != "" && name != "." && doublestar.MatchUnvalidated(strings.TrimPrefix(glob, "./"), name)
}

func openEntry(full string, entry fs.DirEntry) (header *tar.Header, file *os.File, err error) {
	info, err := entry.Info()
	if err != nil {
		return nil, nil, err
	}
	header = &tar.Header{Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(full)
		header.Linkname = filepath.ToSlash(header.Linkname)
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		file, err = os.Open(full)
	default:
		err = notRegularError(full)
	}
	return header, file, err
}
