//go:build linux

package stdio

import (
	"fmt"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// maxStdinInMemory is the size above which a job's stdin is kept on disk.
const maxStdinInMemory = 32 << 20

// stdinFile returns a read-only descriptor of a regular file that holds content,
// as a shell's "< in" does. Programs size, map and rewind such input. The file is
// a copy without a name, so the job can reach no other job's input through it.
func stdinFile(content io.Reader, size int64, dir string) (int, error) {
	if content == nil {
		// Not an empty file: some tools search stdin instead of their folder when it is one.
		return unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	file, err := unnamedFile(size, dir)
	if err != nil {
		return -1, fmt.Errorf("make a file for stdin: %w", err)
	}
	defer file.Close()
	if _, err := io.Copy(file, content); err != nil {
		return -1, fmt.Errorf("copy the job's stdin: %w", err)
	}
	// Any user of the cell may open /dev/stdin. None may write, since the file's
	// owner does not exist in the sandbox's user namespace.
	if err := file.Chmod(0o444); err != nil {
		return -1, err
	}
	return unix.Open("/proc/self/fd/"+strconv.Itoa(int(file.Fd())), unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

func unnamedFile(size int64, dir string) (*os.File, error) {
	if size > maxStdinInMemory {
		return os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	}
	fd, err := unix.MemfdCreate("stdin", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "stdin"), nil
}
