//go:build linux

package runner

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

// family is the processes in an interpreter's cgroup as a job begins.
type family struct {
	// elders are all of them. The interpreter is the one whose parent is the guest.
	elders []int
}

// isNew reports whether a process is the job's own: not there before, and not
// started by a process that an earlier job left.
func (f family) isNew(pid int) bool {
	if slices.Contains(f.elders, pid) {
		return false
	}
	for ancestor := parentOf(pid); ancestor > 1; ancestor = parentOf(ancestor) {
		if slices.Contains(f.elders, ancestor) {
			return isGuest(parentOf(ancestor))
		}
	}
	return true
}

// isGuest reports whether a process is a sandbox's guest, as opposed to a member
// of its cell, by the depth of its PID namespace.
func isGuest(pid int) bool {
	return len(status(pid, "NSpid")) == len(status(os.Getpid(), "NSpid"))+1
}

// parentOf returns 0 for a process that has gone.
func parentOf(pid int) int {
	parent, _ := strconv.Atoi(strings.Join(status(pid, "PPid"), ""))
	return parent
}

func status(pid int, key string) []string {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := strings.Cut(string(text), "\n"+key+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}
