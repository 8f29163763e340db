//go:build linux

package cell

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// folder is all that a job can change of a folder itself.
type folder struct {
	stat  unix.Stat_t
	flags uint32
	// attributes are the names of its extended attributes, each ended by a zero byte.
	attributes string
	// names stops soon after maxRemovedFiles.
	names []string
}

func (r *restorer) inspect(from int, name string) (f folder, err error) {
	fd, err := unix.Openat(from, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_NOATIME|unix.O_CLOEXEC, 0)
	if err != nil {
		return f, err
	}
	defer wire.CloseAll(fd)
	size, err := unix.Flistxattr(fd, r.buf[:])
	if err := errors.Join(err, unix.Fstat(fd, &f.stat)); err != nil {
		return f, err
	}
	f.attributes = string(r.buf[:size])
	f.flags, err = unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
	if err != nil && !errors.Is(err, unix.ENOTTY) {
		return f, err
	}
	for len(f.names) <= maxRemovedFiles {
		size, err = unix.Getdents(fd, r.buf[:])
		if size <= 0 {
			return f, err
		}
		_, _, f.names = unix.ParseDirent(r.buf[:size], -1, f.names)
	}
	return f, nil
}

// isComparable reports whether it has no attribute whose value a job could change.
func (f *folder) isComparable() bool {
	for name := range strings.SplitSeq(f.attributes, "\x00") {
		if name != "" && name != "security.selinux" && !strings.HasPrefix(name, "user.overlay.") {
			return false
		}
	}
	return true
}

// sameAs compares all but the times.
func (f *folder) sameAs(other *folder) bool {
	timeless := f.stat
	timeless.Atim, timeless.Mtim, timeless.Ctim = other.stat.Atim, other.stat.Mtim, other.stat.Ctim
	return timeless == other.stat && f.flags == other.flags && f.attributes == other.attributes && slices.Equal(f.names, other.names)
}

// resetTimes gives the folder, which the cell has at name, the times that it had.
func (f *folder) resetTimes(name string, was *folder) bool {
	return f.stat.Atim == was.stat.Atim && f.stat.Mtim == was.stat.Mtim ||
		unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{was.stat.Atim, was.stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW) == nil
}
