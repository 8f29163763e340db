//go:build linux

package devstack

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
)

// Check is one thing that a machine needs.
type Check struct {
	Name, Found string
	// Problem says what is missing and what to do about it.
	Problem error
	// Optional says that a stack can run in spite of the problem.
	Optional bool
}

// Checks looks at this machine. The guest is looked for if its path is empty.
func Checks(guest string) []Check {
	checks := []Check{checkRoot(), checkKernel(), checkCgroups(), checkUserNamespaces(), checkHostIDs(), checkLoop()}
	for _, p := range [][2]string{
		{"containerd", "containerd"}, {"containerd-shim-runc-v2", "containerd"}, {"runc", "runc"}, {"redis-server", "redis-server"},
	} {
		checks = append(checks, checkProgram(p[0], p[1]))
	}
	gVisor := checkProgram("runsc", "runsc")
	if gVisor.Optional = true; gVisor.Problem != nil {
		gVisor.Problem = fmt.Errorf("%w; only templates with \"runtime: gvisor\" need it", gVisor.Problem)
	}
	mkfs, guestCheck := Check{Name: "mkfs.ext4"}, Check{Name: runner.GuestName, Found: guest}
	mkfs.Found, mkfs.Problem = machine.FindMkfs()
	if guest == "" {
		guestCheck.Found, guestCheck.Problem = machine.FindGuest()
	}
	builder := Check{Name: "image builder", Found: "mmdebstrap", Optional: true}
	if err := image.CanBuild(); err != nil {
		builder.Problem = fmt.Errorf("%w; until then the default image is pulled from a registry, unless the cache has it", err)
	}
	return append(checks, mkfs, guestCheck, builder, gVisor)
}

func checkProgram(name, debianPackage string) Check {
	check := Check{Name: name}
	if check.Found, _ = exec.LookPath(name); check.Found == "" {
		check.Problem = fmt.Errorf("%s is not installed: run \"make setup\", or install the package %s", name, debianPackage)
	}
	return check
}

// Require lists all that keeps a stack from running on this machine.
func Require(guest string) error {
	var missing []string
	for _, check := range Checks(guest) {
		if check.Problem != nil && !check.Optional {
			missing = append(missing, "- "+check.Problem.Error())
		}
	}
	if missing == nil {
		return nil
	}
	return errors.New("this machine cannot run sandboxes yet, and nothing runs without one:\n" + strings.Join(missing, "\n") +
		"\nFor code that you trust, \"sandq dev --backend process\" needs none of that, and gives no isolation.")
}

func checkRoot() Check {
	check := Check{Name: "user", Found: "root"}
	if os.Geteuid() != 0 {
		check.Problem = errors.New("containers, cgroups and loop devices need root: run this with sudo")
	}
	return check
}

func checkKernel() Check {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad address
	check := Check{Name: "kernel", Found: unix.ByteSliceToString(name.Release[:])}
	var major, minor int
	if _, err := fmt.Sscanf(check.Found, "%d.%d", &major, &minor); err == nil && (major < 5 || major == 5 && minor < 11) {
		check.Problem = fmt.Errorf("the kernel is %s, and cells need 5.11 or later: upgrade it", check.Found)
	}
	return check
}

func checkCgroups() Check {
	version, err := machine.CgroupVersion()
	return Check{Name: "cgroups", Found: fmt.Sprintf("version %d", version), Problem: err}
}

func checkUserNamespaces() Check {
	check := Check{Name: "user namespaces", Found: "allowed"}
	if most, err := os.ReadFile("/proc/sys/user/max_user_namespaces"); err != nil || strings.TrimSpace(string(most)) == "0" {
		check.Problem = errors.New("user namespaces are off: run \"sysctl user.max_user_namespaces=15000\"")
	}
	return check
}

func checkHostIDs() Check {
	return Check{Name: "host ids", Found: "unused", Problem: machine.CheckHostIDs("/etc")}
}

// WorkerNotes looks for what would limit a worker that has the folder dir, without keeping it from running.
func WorkerNotes(dir string) []Check {
	folder := Check{Name: "worker's folder", Found: dir, Optional: true}
	if machine.Noexec(dir) {
		folder.Problem = fmt.Errorf("%s is mounted noexec: a worker in a container needs bidirectional mount propagation there, "+
			"and with --backend process a job cannot run a program that it brings or builds; for that, choose another folder with --dir", dir)
	}
	quotas := Check{Name: "shared quotas", Found: "lifted", Optional: true}
	for setting, lifted := range map[string]string{"pipe-user-pages-soft": "0", "epoll/max_user_watches": "2147483647"} {
		if value, err := os.ReadFile("/proc/sys/fs/" + setting); err == nil && strings.TrimSpace(string(value)) != lifted {
			quotas.Problem = errors.New("all sandboxes share the quotas of pipe buffers and epoll watches: " +
				"run \"sysctl fs.pipe-user-pages-soft=0 fs.epoll.max_user_watches=2147483647\"")
		}
	}
	return []Check{folder, quotas}
}

func checkLoop() Check {
	check := Check{Name: "loop devices", Found: "/dev/loop-control"}
	if _, err := os.Stat(check.Found); err != nil {
		check.Problem = errors.New("there are no loop devices: run \"modprobe loop\", or give this container the host's /dev")
	}
	return check
}
