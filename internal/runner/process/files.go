//go:build linux

package process

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	continuity "github.com/containerd/continuity/fs"
)

// renewFiles replaces the files in dir. For a later step they become a copy of those that the job's
// first step left, which it first sets aside unless hasBase says that this has been done.
func renewFiles(dir string, laterStep, hasBase bool) error {
	base := dir + "-base"
	var err error
	switch {
	case !laterStep:
		err = errors.Join(removeTree(base), removeTree(dir))
	case hasBase:
		err = removeTree(dir)
	default:
		makeAccessible(dir)
		err = os.Rename(dir, base)
		if errors.Is(err, fs.ErrNotExist) { // the first step has removed its own folder
			err = nil
		}
	}
	if err != nil {
		return err
	}
	if info, err := os.Lstat(base); err == nil && info.IsDir() {
		return continuity.CopyDir(dir, base, continuity.WithAllowXAttrErrors())
	}
	return errors.Join(os.MkdirAll(dir+"/work", 0o700), os.Mkdir(dir+"/home", 0o700), os.Mkdir(dir+"/tmp", 0o700))
}

// removeTree also removes what a job has made read-only, as Go does with its module cache.
func removeTree(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	makeAccessible(dir)
	return os.RemoveAll(dir)
}

// makeAccessible lets the owner read all that is in a folder, and change its folders. It follows no link.
func makeAccessible(dir string) {
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, failure error) error {
		if failure == nil {
			addOwnerRights(name, entry)
		}
		return nil
	})
}

func addOwnerRights(name string, entry fs.DirEntry) {
	var needed fs.FileMode
	if entry.IsDir() {
		needed = 0o700
	} else if entry.Type().IsRegular() {
		needed = 0o400
	}
	if info, err := entry.Info(); err == nil && info.Mode()&needed != needed {
		_ = os.Chmod(name, info.Mode()|needed) // otherwise its next use fails
	}
}
