//go:build linux

package proctag_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sandq/sandq/internal/guest/proctag"
)

func TestProcessIsFoundByItsTagWhateverItsName(t *testing.T) {
	disguised := filepath.Join(t.TempDir(), "x) Z 1 2\n3")
	if err := os.Symlink("/bin/sh", disguised); err != nil {
		t.Fatal(err)
	}
	child := exec.Command(disguised)
	hold, _ := child.StdinPipe()
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = hold.Close(), child.Wait() }()
	sandbox := proctag.ForSandbox(t.TempDir())
	tag := sandbox.Run("run")
	if err := tag.Apply(child.Process.Pid); err != nil || tag == sandbox || tag.Sandbox() != sandbox {
		t.Fatalf("got %v, and the tag %x in %x", err, tag, sandbox)
	}
	proc, err := proctag.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer proc.Close()
	all, err := proc.List()
	tagged := slices.DeleteFunc(proctag.Descendants(os.Getppid(), all), func(p proctag.Process) bool { return p.Tag != tag })
	if err != nil || len(tagged) != 1 || tagged[0].PID != child.Process.Pid || tagged[0].Parent != os.Getpid() || tagged[0].Ended {
		t.Fatalf("got %+v, %v", tagged, err)
	}
}
