//go:build linux

package machine

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandq/sandq/internal/runner"
)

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

// FindMkfs returns the program that formats scratch disks. It is often outside
// the PATH of a service.
func FindMkfs() (string, error) {
	for _, candidate := range []string{"mkfs.ext4", "/usr/sbin/mkfs.ext4", "/sbin/mkfs.ext4"} {
		if found, err := exec.LookPath(candidate); err == nil {
			return found, nil
		}
	}
	return "", fmt.Errorf("mkfs.ext4 is not installed: install the package e2fsprogs")
}

// CgroupVersion returns 1 or 2, or says what this machine's cgroups lack.
func CgroupVersion() (int, error) {
	h, err := findHierarchy()
	if h.unified {
		return 2, err
	}
	return 1, err
}
