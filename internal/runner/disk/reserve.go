//go:build linux

package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

const (
	// The reserve is a twentieth of the host's file system, up to maxReserveBytes.
	maxReserveBytes = 256 << 20
	// metadataBytes is kept free for the blocks that disks write for themselves, as when a file is deleted.
	metadataBytes = 16 << 20
)

// reserve is space on the host that no other program can take. It is for the writes that disks have
// accepted by the time that something else fills the host.
type reserve struct {
	// file is nil if the file system cannot make one. Such a host has no disks either.
	file         *os.File
	size, wanted int64
}

func newReserve(dir string) *reserve {
	var host unix.Statfs_t
	file, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil || unix.Statfs(dir, &host) != nil {
		return &reserve{file: file}
	}
	return &reserve{file: file, wanted: min(int64(host.Blocks)*host.Bsize/20, maxReserveBytes)}
}

// adjust is given the host's free space after all pending writes. If that is under metadataBytes, it shrinks the reserve
// by the shortfall, and reports whether those writes now fit. With plenty above the floor, it fills the reserve again.
func (r *reserve) adjust(free, floor int64) (writesFit bool) {
	switch lacking := metadataBytes - free; {
	case lacking > 0 && r.size > 0:
		writesFit = r.size+free > 0 // free is below 0 if the disks have accepted more than the host has
		r.size = max(r.size-lacking, 0)
		return r.file.Truncate(r.size) == nil && writesFit
	case r.size < r.wanted && free > floor+ExhaustedBytes+2*r.wanted:
		if unix.Fallocate(int(r.file.Fd()), 0, 0, r.wanted) == nil {
			r.size = r.wanted
		}
	}
	return false
}

func (r *reserve) close() {
	if r.file != nil {
		_ = r.file.Close()
	}
}
