//go:build linux

package staging

import (
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/files"
	"github.com/sandq/sandq/internal/guest/wire"
	"github.com/sandq/sandq/internal/pathrule"
)

// writeUnderRules writes a job's files if the rules allow them all. With an error it returns the file's name.
func (w writer) writeUnderRules(rules *pathrule.Rules, specs []wire.File, content io.Reader) (failed string, err error) {
	places := make([]string, len(specs))
	for i, spec := range specs {
		places[i], err = files.Place(rules, spec.Path, spec.Mode)
		if err != nil {
			return spec.Path, err
		}
	}
	flags := unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC | unix.O_NONBLOCK | unix.O_NOCTTY
	if rules.NoOverwrite {
		flags |= unix.O_EXCL
	}
	for i, spec := range specs {
		fd, err := w.create(places[i], flags)
		if err != nil {
			return spec.Path, err
		}
		file := os.NewFile(uintptr(fd), spec.Path)
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
			return spec.Path, errors.Join(unix.EINVAL, file.Close())
		}
		_, err = io.CopyN(file, content, spec.Size)
		if err := errors.Join(err, file.Chown(w.uid, w.gid), file.Chmod(os.FileMode(spec.Mode)), file.Close()); err != nil {
			return spec.Path, err
		}
	}
	return "", nil
}

// create opens a file, and makes its folders for the user. It goes one name
// at a time, and through no link that a session's process may just have made.
func (w writer) create(full string, flags int) (int, error) {
	dir, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer func() { wire.CloseAll(dir) }()
	const inPlace = unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV
	for name := range strings.FieldsFuncSeq(path.Dir(full), func(r rune) bool { return r == '/' }) {
		if err := unix.Mkdirat(dir, name, 0o755); err == nil {
			if err := unix.Fchownat(dir, name, w.uid, w.gid, unix.AT_SYMLINK_NOFOLLOW); err != nil {
				return -1, err
			}
		} else if !errors.Is(err, unix.EEXIST) {
			return -1, err
		}
		next, err := unix.Openat2(dir, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: inPlace})
		if err != nil {
			return -1, err
		}
		wire.CloseAll(dir)
		dir = next
	}
	return unix.Openat2(dir, path.Base(full), &unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Mode: 0o600, Resolve: inPlace})
}
