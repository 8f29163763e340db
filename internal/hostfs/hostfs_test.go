//go:build unix

package hostfs_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/hostfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestLockHasOneHolderUntilItIsClosed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	first, err := hostfs.TryLock(path)
	must(t, err)
	if _, err := hostfs.TryLock(path); !errors.Is(err, hostfs.ErrLocked) {
		t.Fatalf("the second try gave %v", err)
	}
	must(t, first.Close())
	second, err := hostfs.TryLock(path)
	must(t, err)
	must(t, second.Close())
}

func TestFailedReplaceLeavesOnlyTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	must(t, hostfs.WriteFile(path, 0o666, []byte("old")))
	broken := errors.New("broken")
	err := hostfs.Replace(path, 0o600, func(w io.Writer) error {
		_, _ = io.WriteString(w, "half")
		return broken
	})
	content, _ := os.ReadFile(path)
	entries, _ := os.ReadDir(dir)
	if !errors.Is(err, broken) || string(content) != "old" || len(entries) != 1 {
		t.Fatalf("got %v, %q and %v", err, content, entries)
	}
	if info, _ := os.Stat(path); info.Mode() != 0o666 {
		t.Fatalf("the mode is %v", info.Mode())
	}
}

func TestRememberKeepsTheFirstWordAndNeverReturnsABlank(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	expect := func(fresh, want string) {
		t.Helper()
		if got, err := hostfs.Remember(path, fresh); err != nil || got != want {
			t.Fatalf("got %q and %v, want %q", got, err, want)
		}
	}
	expect("first", "first")
	expect("second", "first")
	if info, _ := os.Stat(path); info.Mode() != 0o600 {
		t.Fatalf("the mode is %v", info.Mode())
	}
	must(t, os.WriteFile(path, []byte("\n"), 0o600))
	expect("third", "third")
	expect("fourth", "third")
}

func TestFreeBytesNeedsAPathThatExists(t *testing.T) {
	dir := t.TempDir()
	if free, err := hostfs.FreeBytes(dir); err != nil || free <= 0 {
		t.Errorf("got %d and %v", free, err)
	}
	if _, err := hostfs.FreeBytes(dir + "/none"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestTailReadsTheEndOfARegularFileOnly(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/log", []byte(strings.Repeat("early\n", 10_000)+"last\n"), 0o600))
	if tail := hostfs.Tail(dir + "/log"); !strings.HasSuffix(tail, "early\nlast") || len(tail) > 2000 {
		t.Errorf("got %q", tail)
	}
	must(t, os.Symlink("log", dir+"/link"))
	must(t, unix.Mkfifo(dir+"/fifo", 0o600))
	for _, name := range []string{"link", "fifo", "none", "."} {
		if tail := hostfs.Tail(filepath.Join(dir, name)); tail != "" {
			t.Errorf("%s: got %q", name, tail)
		}
	}
}
