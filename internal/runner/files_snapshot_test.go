//go:build linux

package runner_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/testenv"
)

// snapshotAfter runs a job, and returns what it printed and the files that it left.
func snapshotAfter(t *testing.T, s runner.Sandbox, j *job) (string, []byte) {
	t.Helper()
	res, err := launch(t.Context(), t, s, j).wait()
	testenv.Must(t, err)
	res.ended(t, api.StatusSucceeded, 0)
	var layer savedFiles
	testenv.Must(t, s.Files().Snapshot(t.Context(), &layer))
	testenv.Must(t, s.Reset(t.Context()))
	return res.stdout, layer.compressed(t)
}

func TestRestoredSnapshotIsTheSameTree(t *testing.T) {
	const change = `set -e
mkdir -p empty closed/in 'a b' && echo secret > closed/in/x && chown -R 7:8 closed && chmod 0 closed
echo odd > $'a b/\xff\n-x' && echo run > suid && chown 1000:1000 suid && chmod 4751 suid && ln suid 'a b/hard'
ln -s nowhere dangling && chown -h 5:5 dangling && mkfifo pipe && touch -d '1969-01-02 03:04:05.6' old
truncate -s 100G sparse && echo middle | dd of=sparse bs=1 seek=50G conv=notrunc status=none
python3 -B -c 'import os, socket; os.setxattr("old", "user.k", b"v"); socket.socket(socket.AF_UNIX).bind("socket")'
rm /etc/debian_version && echo more >> /etc/passwd && chmod 600 /etc/group
rm -r /etc/default && mkdir /etc/default && touch /etc/default/only
rm -r /etc/skel && ln -s default /etc/skel && rm /etc/issue && mkdir /etc/issue && chmod 751 /
`
	const show = `stat -c '%a %y' /; find /work /etc -printf '%p %y %m %U:%G %T@ %l\n' -type f -printf '%p %s %n\n' | sort | cat -v
cat closed/in/x a\ b/* /etc/passwd; dd if=sparse bs=1 skip=50G count=7 status=none
python3 -B -c 'import os; print(os.getxattr("old", "user.k"), os.stat("sparse").st_blocks < 100)'`
	s := sharedSandbox(t)
	want, layer := snapshotAfter(t, s, shell(change+show))
	if len(layer) > 64<<10 || !strings.HasSuffix(want, "middle\nb'v' True\n") {
		t.Fatalf("a snapshot of %d bytes, of:\n%s", len(layer), want)
	}
	// The second round takes a snapshot of what was restored.
	for range 2 {
		testenv.Must(t, s.Files().Restore(t.Context(), bytes.NewReader(layer)))
		var got string
		got, layer = snapshotAfter(t, s, shell(show))
		if got != want {
			t.Fatalf("want:\n%s\ngot:\n%s", want, got)
		}
	}
	run(t, shell("ls -A; test -f /etc/debian_version")).printed(t, "")
}

func TestSnapshotThatIsCutOrTooLargeIsRefused(t *testing.T) {
	s := sharedSandbox(t)
	_, layer := snapshotAfter(t, s, shell("head -c 12M /dev/zero > big; chmod 0 big").as("1000"))
	for _, size := range []int{0, len(layer) / 2, len(layer) - 1} {
		if s.Files().Restore(t.Context(), bytes.NewReader(layer[:size])) == nil {
			t.Errorf("%d of %d bytes were taken for a snapshot", size, len(layer))
		}
		testenv.Must(t, s.Reset(t.Context()))
	}
	small := command("true").limit(api.Limits{DiskMB: 8})
	run(t, small).printed(t, "")
	err := s.Files().Restore(t.Context(), bytes.NewReader(layer))
	if typed, ok := errors.AsType[*api.Error](err); !ok || typed.Code != api.CodeDiskFull {
		t.Errorf("want disk_full, got %v", err)
	}
	testenv.Must(t, s.Reset(t.Context()))
	run(t, command("ls", "-A")).printed(t, "")
}
