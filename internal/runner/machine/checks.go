//go:build linux

package machine

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/cgroup"
	"github.com/sandq/sandq/internal/runner/containerhost"
	"github.com/sandq/sandq/internal/runner/disk"
	"github.com/sandq/sandq/internal/runner/hostids"
	"github.com/sandq/sandq/internal/runner/statedir"
)

// The functions in this file check what a worker needs of its machine, before it opens anything.

// FindGuest returns the guest that is beside this program, or else in PATH.
func FindGuest() (string, error) {
	if self, err := os.Executable(); err == nil {
		if beside, err := exec.LookPath(filepath.Join(filepath.Dir(self), runner.GuestName)); err == nil {
			return beside, nil
		}
	}
	found, err := exec.LookPath(runner.GuestName)
	if err != nil {
		return "", fmt.Errorf("%s is neither beside this program nor in PATH: \"make build\" leaves it in bin/, and \"go install\" needs cmd/%[1]s too", runner.GuestName)
	}
	return found, nil
}

// CgroupVersion returns 1 or 2, or says what this machine's cgroups lack.
func CgroupVersion() (int, error) {
	h, err := cgroup.Find()
	if h.Unified() {
		return 2, err
	}
	return 1, err
}

// FindMkfs returns the program that formats scratch disks.
func FindMkfs() (string, error) { return disk.FindMkfs() }

// CheckHostIDs returns an error if the account files in a folder such as /etc give out an id that sandboxes use.
func CheckHostIDs(etc string) error { return hostids.Check(etc) }

// Noexec reports whether the mount that has a path, or would have it, lets no program run.
func Noexec(path string) bool { return statedir.Noexec(path) }

// ContainerdVersion asks the containerd at socket for its version.
func ContainerdVersion(ctx context.Context, socket string) (string, error) {
	return containerhost.Version(ctx, socket)
}
