//go:build unix

// Package hostfs has the few file operations that sandq's programs need to keep
// files and folders of their own safely.
package hostfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrLocked means that another process holds the lock.
var ErrLocked = errors.New("another process is using it")

// TryLock takes an exclusive lock on a file, which it creates. Closing the file,
// or the end of the process, releases the lock.
func TryLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, errors.Join(fmt.Errorf("lock %s: %w", filepath.Dir(path), err), file.Close())
	}
	return file, nil
}

// Replace gives path the content that write produces, whole or not at all.
func Replace(path string, mode fs.FileMode, write func(io.Writer) error) error {
	temp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	if err := errors.Join(write(temp), temp.Chmod(mode), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}

// WriteFile is Replace for content that is in memory.
func WriteFile(path string, mode fs.FileMode, content []byte) error {
	return Replace(path, mode, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
}

// Remember returns the word that a private file holds, and stores fresh there
// first if the file is missing or blank.
func Remember(path, fresh string) (string, error) {
	content, err := os.ReadFile(path)
	word := strings.TrimSpace(string(content))
	if errors.Is(err, fs.ErrNotExist) || err == nil && word == "" {
		return fresh, WriteFile(path, 0o600, []byte(fresh+"\n"))
	}
	return word, err
}

// FreeBytes returns the room that is left on the file system of path.
func FreeBytes(path string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, fmt.Errorf("measure the disk of %s: %w", path, err)
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), nil
}

// Tail returns the last lines of a log, for an error message. It reads only a
// regular file and follows no link, so the log's folder need not be trusted.
func Tail(path string) string {
	const most = 1500
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	tail := make([]byte, min(info.Size(), most))
	n, _ := file.ReadAt(tail, info.Size()-int64(len(tail)))
	return strings.TrimSpace(string(tail[:n]))
}

// NamelessFile returns a temporary file that is freed however sandq ends.
func NamelessFile() (*os.File, error) {
	file, err := NamelessFileIn("")
	if err != nil {
		return nil, fmt.Errorf("%w. Set TMPDIR to a folder that you may write in", err)
	}
	return file, nil
}

// NamelessFileIn is NamelessFile on the file system of dir.
func NamelessFileIn(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "sandq-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// IsAt reports whether a path leads to an open file.
func IsAt(file *os.File, path string) bool {
	open, err := file.Stat()
	named, namedErr := os.Stat(path)
	return err == nil && namedErr == nil && os.SameFile(open, named)
}
