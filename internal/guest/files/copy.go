//go:build linux

package files

import (
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

const (
	bufferBytes = 128 << 10
	// stretchBytes is how much of a file is written between two calls to let go
	// of its cache, which counts as the guest's memory.
	stretchBytes = 16 << 20
	// unfinishedPrefix starts the name of a file that is still being uploaded.
	unfinishedPrefix = ".sandq-upload-"
)

var errShrank = &wire.FileFault{Problem: wire.Unreadable, Reason: "a file shrank while it was being read"}

func isUnfinished(name string) bool { return strings.HasPrefix(name, unfinishedPrefix) }

// send writes an entry and the part of the file that it names.
func send(out io.Writer, entry wire.Entry, file io.ReaderAt) error {
	if err := wire.WriteEntry(out, entry); err != nil || entry.Length == 0 {
		return err
	}
	part := io.NewSectionReader(file, entry.Offset, entry.Length)
	n, err := io.CopyBuffer(struct{ io.Writer }{out}, part, make([]byte, min(entry.Length, bufferBytes)))
	if err == nil && n < entry.Length {
		return errShrank
	}
	return err
}

// fill writes all of content at the file's position.
func fill(file *os.File, content io.Reader, buffer []byte) error {
	for {
		n, err := io.CopyBuffer(struct{ io.Writer }{file}, io.LimitReader(content, stretchBytes), buffer)
		if err != nil || n < stretchBytes {
			return err
		}
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) // it only saves memory
	}
}

func setTime(full string, entry wire.Entry) error {
	at := unix.Timespec{Sec: entry.Seconds, Nsec: entry.Nanos}
	return unix.UtimesNanoAt(unix.AT_FDCWD, full, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}

// chmodDir sets a folder's mode, and its time unless entry is nil. It leaves alone
// a file that has taken the folder's place, which would else get its run bits.
func chmodDir(full string, mode uint32, entry *wire.Entry) error {
	dir, err := unix.Open(full, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer wire.CloseAll(dir)
	if err := unix.Fchmod(dir, mode); err != nil || entry == nil {
		return err
	}
	return setTime(full, *entry)
}

// withName names the file in a failure of a call that is about many.
func withName(name string, err error) error {
	if err == nil {
		return nil
	}
	cause := fault(err)
	return &wire.FileFault{Problem: cause.Problem, Reason: cause.Reason + ", at " + quote(name)}
}

func quote(name string) string {
	if len(name) > 120 {
		return strconv.Quote(name[:120]) + "..."
	}
	return strconv.Quote(name)
}
