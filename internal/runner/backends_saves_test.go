//go:build linux

package runner_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/testenv"
)

// savedFiles implements runner.SnapshotWriter.
type savedFiles struct {
	// earlier has the segments of the last snapshot, by their stamps.
	earlier  map[string][]byte
	segments []*segment
	// read counts the bytes that were not reused.
	read int
	// during, unless nil, is called with each piece of the snapshot.
	during func(piece []byte)
}

type segment struct {
	stamp string
	data  []byte
}

func (s *savedFiles) Known() []string { return slices.Collect(maps.Keys(s.earlier)) }
func (s *savedFiles) Spoil()          { s.segments[len(s.segments)-1].stamp = "" }

func (s *savedFiles) Begin(stamp string) error {
	s.segments = append(s.segments, &segment{stamp: stamp})
	return nil
}

func (s *savedFiles) Reuse(stamp string) (int64, error) {
	s.segments = append(s.segments, &segment{stamp, s.earlier[stamp]})
	return int64(len(s.earlier[stamp])), nil
}

func (s *savedFiles) Write(p []byte) (int, error) {
	if s.during != nil {
		s.during(p)
	}
	last := s.segments[len(s.segments)-1]
	last.data = append(last.data, p...)
	s.read += len(p)
	return len(p), nil
}

// next returns a writer that knows the segments of s.
func (s *savedFiles) next() *savedFiles {
	next := &savedFiles{earlier: map[string][]byte{}}
	for _, segment := range s.segments {
		if segment.stamp != "" {
			next.earlier[segment.stamp] = segment.data
		}
	}
	return next
}

func (s *savedFiles) bytes() (all []byte) {
	for _, segment := range s.segments {
		all = append(all, segment.data...)
	}
	return all
}

func (s *savedFiles) compressed(t *testing.T) []byte {
	t.Helper()
	packer, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(runner.ZstdWindow), zstd.WithSingleSegment(false))
	testenv.Must(t, err)
	return packer.EncodeAll(s.bytes(), nil)
}

// saveAgain takes a snapshot that reuses what it can of the last.
func saveAgain(t *testing.T, s runner.Session, last *savedFiles, mode runner.SnapshotMode) *savedFiles {
	t.Helper()
	saved := last.next()
	testenv.Must(t, s.Snapshot(t.Context(), saved, mode))
	return saved
}

// wake saves a session and destroys it. It returns a new one that has its name and its files.
func (b *backend) wake(t *testing.T, s runner.Session) runner.Session {
	t.Helper()
	testenv.Must(t, s.Freeze(t.Context()))
	base := command()
	base.Snapshot = new(inputFile("", 0, string(saveAgain(t, s, &savedFiles{}, runner.WhileFrozen).compressed(t))))
	testenv.Must(t, s.Destroy(t.Context()))
	woken, err := b.start(t).Keep(t.Context(), s.Name(), &base.Job)
	t.Cleanup(func() { testenv.Must(t, woken.Destroy(context.Background())) })
	testenv.Must(t, err)
	testenv.Must(t, s.Destroy(t.Context())) // to repeat that must not harm its successor
	return woken
}

func testSavedFiles(t *testing.T, b *backend) {
	const change = `set -e
mkdir -p empty 'a b/closed' && echo odd > $'a b/\xff\n-x' && echo run > tool && chmod 751 tool && ln tool 'a b/closed/hard'
chmod 555 'a b/closed' && ln -s "$PWD/tool" whole && ln -s nowhere dangling && touch -d '2001-02-03 04:05:06.7' old
truncate -s 1G sparse && echo end >> sparse && echo home > ~/mine && echo temporary > "${TMPDIR-/tmp}/mine"
python3 -B -c 'import mmap; f = open("mapped", "w+b"); f.truncate(6); mmap.mmap(f.fileno(), 6)[:] = b"mapped"'
`
	const show = `pwd; find . -mindepth 1 -printf '%p %y %m %U:%G %l\n' -type f -printf '%p %s\n' | sort | cat -v; find old -printf '%T@ '
[ tool -ef 'a b/closed/hard' ] && cat a\ b/*x whole ~/mine "${TMPDIR-/tmp}/mine" mapped && tail -c 4 sparse`
	s := b.session(t)
	before := within(t, s, shell(change+show))
	if !strings.HasSuffix(before.stdout, "odd\nrun\nhome\ntemporary\nmappedend\n") {
		t.Fatal(before)
	}
	within(t, b.wake(t, s), shell(show)).printed(t, before.stdout)
}

// testSavedRoot changes what only a root of one's own has: the image's files, and owners.
func testSavedRoot(t *testing.T, b *backend) {
	change := `set -e
mkdir closed && echo secret > closed/x && chown -R 7:20000000 closed && chmod 0 closed && touch suid && chown 1000 suid && chmod 4751 suid
rm /etc/debian_version && echo more >> /etc/passwd && mv /etc/skel /etc/moved
rm -r /etc/default && mkdir /etc/default && touch /etc/default/only
python3 -B -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'
`
	show := `find /work /etc/{default,moved,passwd,skel,debian_version} ! -type s -printf '%p %y %m %U:%G %l\n' 2>&1 | sort; cat closed/x /etc/passwd
`
	if b.runtime != api.RuntimeGVisor { // it has no such attributes
		change += `python3 -B -c 'import os, struct
rules = [(1, 7, -1), (2, 4, 1234), (4, 5, -1), (16, 5, -1), (32, 0, -1)]
os.setxattr("closed/x", "system.posix_acl_access", struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *r) for r in rules))
os.setxattr("suid", "security.capability", struct.pack("<5I", 0x2000001, 1 << 10, 0, 0, 0))'
`
		show += `python3 -B -c 'import os; print(os.getxattr("closed/x", "system.posix_acl_access"), os.getxattr("suid", "security.capability"))'`
	}
	s := b.session(t)
	before := within(t, s, shell(change+show))
	before.ended(t, api.StatusSucceeded, 0)
	within(t, b.wake(t, s), shell(show)).printed(t, before.stdout)
}

// testFileThatCannotBeReadFailsTheSave is for a back end without root.
func testFileThatCannotBeReadFailsTheSave(t *testing.T, b *backend) {
	s := b.session(t)
	within(t, s, shell("mkdir closed; touch closed/file; chmod 0 closed")).printed(t, "")
	wantCode(t, s.Snapshot(t.Context(), &savedFiles{}, runner.WhileFrozen), api.CodePermissionDenied)
}

// testLaterSaves compares each save that reuses segments with one that reads everything.
func testLaterSaves(t *testing.T, b *backend) {
	s := b.session(t)
	// Each of the three large files is a segment of its own.
	within(t, s, shell("mkdir d; for f in d/big mapped still; do head -c 300K /dev/urandom > $f; done; echo old > d/small")).printed(t, "")
	inPython := func(code string) { within(t, s, evaluate(code)).ended(t, api.StatusSucceeded, 0) }
	inPython("import mmap, os\nf = open('mapped', 'r+b')\nmemory = mmap.mmap(f.fileno(), 0)\nmemory[:3] = b'one'")

	last := &savedFiles{}
	for _, change := range []string{
		"memory[:3] = b'two'", // to a page that was dirty at the first save
		"f.write(b'to a file that stays open'); f.flush()",
		"was = os.stat('d/big'); open('d/big', 'r+b', 0).write(b'same size'); os.utime('d/big', ns=(was.st_atime_ns, was.st_mtime_ns))",
		"os.chmod('d/big', 0o600)",
		"os.link('d/big', 'a')",
		"open('d/big', 'r+b', 0).write(b'through the other name')",
		"os.remove('a')",
		"os.rename('d', 'e')",
		"os.remove('e/small')",
	} {
		testenv.Eventually(t, "all files are old enough for a stamp", func() bool {
			last = saveAgain(t, s, last, runner.WhileRunning)
			return last.read == 0 || !b.skipsUnchangedFiles(t)
		})
		idle := s.CPUTime()
		inPython(change)
		if s.CPUTime() == idle {
			t.Fatalf("the session's CPU time does not show this: %s", change)
		}
		before := last.bytes()
		testenv.Eventually(t, "the changed files are old enough for a stamp", func() bool {
			fresh := saveAgain(t, s, &savedFiles{}, runner.WhileRunning)
			return !slices.ContainsFunc(fresh.segments, func(s *segment) bool { return s.stamp == "" }) || !b.skipsUnchangedFiles(t)
		})
		last = saveAgain(t, s, last, runner.WhileFrozen)
		whole := saveAgain(t, s, &savedFiles{}, runner.BetweenJobs)
		if !bytes.Equal(last.bytes(), whole.bytes()) || bytes.Equal(last.bytes(), before) {
			t.Fatalf("the save missed this: %s", change)
		}
		if b.skipsUnchangedFiles(t) && last.read > whole.read-300<<10 {
			t.Fatalf("it read %d of %d bytes after this: %s", last.read, whole.read, change)
		}
	}
	testFileThatShrinksDuringASave(t, s)
}

// skipsUnchangedFiles is false for the process back end on a file system that does not show every change.
func (b *backend) skipsUnchangedFiles(t *testing.T) bool {
	t.Helper()
	var stat unix.Statfs_t
	testenv.Must(t, unix.Statfs(b.cfg.Dir, &stat))
	return !b.cfg.Process || slices.Contains([]uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC}, uint32(stat.Type))
}

func testFileThatShrinksDuringASave(t *testing.T, s runner.Session) {
	// It is larger than all the buffers between the reader and the writer.
	within(t, s, shell("head -c 16M /dev/zero > shrinks")).printed(t, "")
	saved := &savedFiles{}
	saved.during = func(piece []byte) {
		if bytes.Contains(piece, []byte("shrinks")) {
			saved.during = nil
			within(t, s, shell(": > shrinks")).printed(t, "")
		}
	}
	if err := s.Snapshot(t.Context(), saved, runner.WhileRunning); !errors.Is(err, runner.ErrFilesChanged) {
		t.Fatalf("want ErrFilesChanged, got %v", err)
	}
	for _, data := range saved.next().earlier {
		if len(data) > 16<<20 {
			t.Fatal("the segment that was filled up with zeros has kept its stamp")
		}
	}
}

// detachJob leaves a background job running. The function that it returns takes the job over, and checks
// that no byte of its input or output has been lost.
func (b *backend) detachJob(t *testing.T, s runner.Session, reader string) (takeOver func(runner.Session)) {
	t.Helper()
	// The output is more than a pipe holds.
	long := strings.Repeat("0123456789", 400_000)
	echo := command(reader, "long", "/dev/stdin").file("long", 0o644, long)
	echo.Background = true
	staged, err := s.Stage(t.Context(), &echo.Job)
	testenv.Must(t, err)
	feed, feeder := io.Pipe()
	started, detach, ended := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	var first running
	go func() {
		defer staged.Close()
		_, err := staged.Run(t.Context(), runner.Streams{
			Feed: feed, Stdout: &first.stdout, Stderr: &first.stderr, Started: func(runner.Process) { close(started) }, Detach: detach,
		})
		ended <- err
	}()
	select {
	case <-started:
	case err := <-ended:
		t.Fatal(err)
	}
	_, _ = io.WriteString(feeder, "before\n")
	close(detach)
	err = <-ended
	detached, runsOn := errors.AsType[*runner.DetachedError](err)
	if b.runtime == api.RuntimeGVisor { // its guest cannot pass pipes back
		if runsOn || err == nil {
			t.Fatalf("want the job killed, got %v", err)
		}
		return func(runner.Session) {}
	}
	if !runsOn {
		t.Fatal(err)
	}
	testenv.Must(t, detached.Save([]byte("state")))

	return func(s runner.Session) {
		jobs := s.TakeDetachedJobs()
		if len(jobs) != 1 || string(jobs[0].State) != "state" || len(s.TakeDetachedJobs()) > 0 {
			t.Fatalf("took over %+v", jobs)
		}
		var second running
		outcome, err := jobs[0].Run(t.Context(), runner.Streams{
			Feed: io.NopCloser(strings.NewReader("after\n")), Stdout: &second.stdout, Stderr: &second.stderr,
		})
		testenv.Must(t, err)
		got := strings.ReplaceAll(first.stdout.String()+second.stdout.String(), "\n", "")
		if outcome.Status != api.StatusSucceeded || got != long+"beforeafter" {
			t.Fatalf("%s, with %d bytes that end in %q: %s", outcome.Status, len(got), got[max(len(got)-20, 0):], second.stderr.String())
		}
	}
}
