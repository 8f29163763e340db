//go:build linux

package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/wire"
)

func subgroups(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

func members(dir string) (pids []int) {
	listed, _ := os.ReadFile(dir + "/cgroup.procs")
	for member := range strings.FieldsSeq(string(listed)) {
		if pid, err := strconv.Atoi(member); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

func cpuTime(unified bool, dir string) (time.Duration, error) {
	if unified {
		micros, err := readCounter(dir+"/cpu.stat", "usage_usec")
		return time.Duration(micros) * time.Microsecond, err
	}
	nanos, err := readCounter(dir+"/cpuacct.usage", "")
	return time.Duration(nanos), err
}

// The helpers below bypass package os, which would cost several more system
// calls for each of the files that every job touches.

func writeSetting(path string, value any) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		// Version 1 refuses a memory limit while any signal is pending, and Go's runtime sends those all the time.
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Write(fd, fmt.Append(nil, value))
		}
		wire.CloseAll(fd)
	}
	if err != nil {
		return fmt.Errorf("write %v to %s: %w", value, path, err)
	}
	return nil
}

// readCounter reads a file of one number, or the number after key in a table.
func readCounter(path, key string) (int64, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", path, err)
	}
	defer wire.CloseAll(fd)
	return gauge{path, fd}.read(key)
}

// gauge is a file of counters that is kept open.
type gauge struct {
	path string
	fd   int
}

func (g gauge) read(key string) (int64, error) {
	var buf [2048]byte
	n, err := unix.Pread(g.fd, buf[:], 0)
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", g.path, err)
	}
	previous := ""
	for word := range strings.FieldsSeq(string(buf[:n])) {
		if previous == key {
			return strconv.ParseInt(word, 10, 64)
		}
		previous = word
	}
	return 0, fmt.Errorf("%s has no counter %q", g.path, key)
}

func (g gauge) zero() error {
	if _, err := unix.Pwrite(g.fd, []byte("0"), 0); err != nil {
		return fmt.Errorf("reset %s: %w", g.path, err)
	}
	return nil
}

// ignoreMissing forgives a setting that this kernel does not have.
func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
