//go:build linux

package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/runner/machine"
)

// StackTraces lists by kind all that exists on the host of the dev stack in dir,
// apart from its data. It looks at no other stack.
func StackTraces(dir string) (map[string][]string, error) {
	id, err := os.ReadFile(filepath.Join(dir, "worker", "id"))
	if err != nil {
		return nil, err
	}
	namespace := machine.Namespace(strings.TrimSpace(string(id)), filepath.Join(dir, "worker", "runner"))
	state := filepath.Dir(devstack.Containerd{Dir: filepath.Join(dir, "containerd")}.Socket())
	found := map[string][]string{}
	note := func(kind, text string) {
		if strings.Contains(text, namespace) || strings.Contains(text, dir+"/") || strings.Contains(text, state) {
			found[kind] = append(found[kind], strings.TrimSpace(text))
		}
	}
	for _, path := range glob("/sys/fs/cgroup/sandq-*", "/sys/fs/cgroup/*/sandq-*") {
		note("cgroup", path)
	}
	for _, path := range glob(state) {
		note("run-time folder", path)
	}
	for _, path := range glob("/sys/block/loop*/loop/backing_file") {
		backing, _ := os.ReadFile(path)
		note("loop device", string(backing))
	}
	for _, process := range glob("/proc/[0-9]*") {
		argv, _ := os.ReadFile(process + "/cmdline")
		cgroups, _ := os.ReadFile(process + "/cgroup")
		cwd, _ := os.Readlink(process + "/cwd")
		note("process", fmt.Sprintf("%s %q in %s/ and %q", process, argv, cwd, cgroups))
	}
	mounts, err := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(mounts)) {
		note("mount", line)
	}
	return found, err
}

// AwaitNoStackTraces fails if a stopped stack has left anything. It waits, because
// the kernel frees a loop device in the background.
func AwaitNoStackTraces(dir string) error {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		found, err := StackTraces(dir)
		if err != nil || len(found) == 0 {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the stack in %s left behind: %v", dir, found)
		}
	}
}

func glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		paths = append(paths, matches...)
	}
	return paths
}
