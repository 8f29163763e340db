//go:build linux

package disk

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	blockBytes = 4096
	// A disk whose allowance leaves less than starvedBytes has run short of the host's space.
	starvedBytes = 1 << 20
	// A disk gives the host its deleted space back once about trimBytes have been deleted.
	trimBytes = 16 << 20
	// fitrim is the ioctl FITRIM.
	fitrim = 0xc0185879
)

var (
	// ErrDamaged means that a write to a disk has failed after it was accepted.
	ErrDamaged = errors.New("the machine's disk is full or broken, and has lost writes")
	// ErrNoRoom means that a disk has refused writes before it was full, because of the host's lack of space.
	ErrNoRoom = errors.New("the machine's disk is full, or the tenant has its whole share of it, which may be why the job failed")
)

// usage is one measurement of a disk, in bytes.
type usage struct {
	tenant string
	// free ignores the guard's limit, and offered is what that limit leaves of it.
	used, free, offered int64
	// unwritten is what the disk has accepted, and the host has not seen yet.
	unwritten int64
}

// space is the guard's view of a disk.
type space struct {
	sizeMB int64
	// device is the loop device's name, such as loop3.
	device string
	// root is the disk's top folder. backing is its file on the host, and nil if an earlier process made that.
	root, backing *os.File

	tenant           atomic.Pointer[string]
	limited, damaged atomic.Bool
	// starvedAt is when the disk was last seen without room because of its allowance, in Unix nanoseconds.
	starvedAt atomic.Int64

	// withheld is the blocks that allow has taken away, or -1 if that is unknown. Guard.measuring guards it.
	withheld int64
	// Only tidy uses these. freedAtTrim is what its estimate of the deleted bytes was at the last trim.
	freedAtTrim, warnings int64
}

// withFD keeps the file from being closed during the call.
func withFD(file *os.File, call func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	if raw.Control(func(fd uintptr) { failure = call(int(fd)) }) != nil {
		return os.ErrClosed
	}
	return failure
}

// ownReserve is the blocks that ext4 keeps for itself.
func (s *space) ownReserve() int64 { return min(s.sizeMB<<20/blockBytes/50, 4096) }

func (s *space) measure() (usage, error) {
	var inside unix.Statfs_t
	if err := withFD(s.root, func(fd int) error { return unix.Fstatfs(fd, &inside) }); err != nil {
		return usage{}, err
	}
	u := usage{
		tenant: *s.tenant.Load(), used: int64(inside.Blocks-inside.Bfree) * blockBytes,
		free: max(int64(inside.Bfree)-s.ownReserve(), 0) * blockBytes, offered: int64(inside.Bavail) * blockBytes,
	}
	var outside unix.Stat_t
	if s.backing != nil && withFD(s.backing, func(fd int) error { return unix.Fstat(fd, &outside) }) == nil {
		u.unwritten = max(u.used-outside.Blocks*512, 0)
	}
	if s.limited.Load() && u.offered < starvedBytes {
		s.starvedAt.Store(time.Now().UnixNano())
	}
	return u, nil
}

func (s *space) setting(name string) string { return filepath.Join("/sys/fs/ext4", s.device, name) }

func (s *space) readCounter(name string) int64 {
	text, _ := os.ReadFile(s.setting(name)) // without it the counter stays at 0
	n, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return n
}

// allow lets the disk grow by at most so many bytes.
func (s *space) allow(u usage, bytes int64) {
	withheld := max(u.free-bytes, 0) / blockBytes
	if withheld == s.withheld {
		return
	}
	// Holding root open keeps the loop device from being reused.
	err := withFD(s.root, func(int) error {
		return os.WriteFile(s.setting("reserved_clusters"), strconv.AppendInt(nil, s.ownReserve()+withheld, 10), 0)
	})
	if err == nil { // otherwise Confirm still notices a write that the host has refused
		s.withheld = withheld
		s.limited.Store(withheld > 0)
	}
}

// flush hands all that the disk has accepted to the host, which then has set the space aside.
func (s *space) flush() error {
	if err := withFD(s.root, unix.Syncfs); err != nil && !errors.Is(err, os.ErrClosed) {
		s.damaged.Store(true)
	}
	if s.damaged.Load() {
		return ErrDamaged
	}
	return nil
}

// tidy gives deleted space back to the host, and looks for damage if ext4 has warned of anything.
func (s *space) tidy() {
	if warnings := s.readCounter("warning_count") + s.readCounter("errors_count"); warnings != s.warnings {
		s.warnings = warnings
		_ = s.flush() // a failure marks the disk
	}
	u, err := s.measure()
	// Whatever has been written to the host and is no longer in use has been deleted or overwritten.
	freed := s.readCounter("session_write_kbytes")<<10 - (u.used - u.unwritten)
	if err != nil || freed-s.freedAtTrim < trimBytes {
		return
	}
	s.freedAtTrim = freed
	whole := struct{ start, length, minLength uint64 }{length: math.MaxUint64}
	_ = withFD(s.root, func(fd int) error {
		// If it fails, the host has the space back only when the disk goes.
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(fd), fitrim, uintptr(unsafe.Pointer(&whole)))
		return nil
	})
}
