//go:build linux

package cell

import (
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

// netEntries are the files of /proc/net. They belong to a cell's root, and the
// kernel keeps a change of their mode or owner for as long as the namespace.
type netEntries struct {
	dir      int
	names    [][]byte
	recorded [][3]uint32
}

// record remembers those of this thread's namespace.
func (e *netEntries) record() (err error) {
	const dir = "/proc/thread-self/net"
	if e.dir != 0 {
		wire.CloseAll(e.dir)
	}
	*e = netEntries{}
	e.dir, err = unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		e.names = append(e.names, append([]byte(name), 0))
		e.recorded = append(e.recorded, e.stat(len(e.recorded)))
		return err
	})
}

// stat returns an entry's mode and owner, or zeros for one that has gone. There are many entries, so it
// makes a raw call, which skips Go's scheduler.
func (e *netEntries) stat(i int) [3]uint32 {
	var stat unix.Statx_t
	_, _, _ = unix.RawSyscall6(unix.SYS_STATX, uintptr(e.dir), uintptr(unsafe.Pointer(&e.names[i][0])), unix.AT_SYMLINK_NOFOLLOW,
		unix.STATX_MODE|unix.STATX_UID|unix.STATX_GID, uintptr(unsafe.Pointer(&stat)), 0)
	return [3]uint32{uint32(stat.Mode), stat.Uid, stat.Gid}
}

func (e *netEntries) unchanged() bool {
	for i, recorded := range e.recorded {
		if e.stat(i) != recorded {
			return false
		}
	}
	return true
}
