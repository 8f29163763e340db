//go:build linux

package machine

import (
	"os"
	"strconv"
	"strings"

	"github.com/sandq/sandq/api"
)

// An interpreter's cgroup holds the interpreter and the children of the job that
// it is running, because those of earlier jobs have been moved out.

// isChild reports whether a member of that cgroup is not the interpreter. Only
// the interpreter has the guest as its parent, whose PID namespace is one above.
func isChild(pid int) bool {
	parent, _ := strconv.Atoi(strings.Join(status(pid, "PPid"), ""))
	return len(status(parent, "NSpid")) != len(status(os.Getpid(), "NSpid"))+1
}

func status(pid int, key string) []string {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := strings.Cut(string(text), "\n"+key+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// disown moves the children that a job has left to a cgroup of their own. One
// that it misses merely counts as the next job's.
func (g sessionGroups) disown(interpreter string) (run string) {
	const rounds = 10 // they may be forking
	for round := range rounds {
		children := members(g.runDir(interpreter))
		if len(children) <= 1 {
			break
		}
		if round == 0 {
			run = api.NewID()
			_ = g.create(run)
		}
		for _, pid := range children {
			if !isChild(pid) {
				continue
			}
			for _, dir := range g.runDirs(run) {
				_ = writeSetting(dir+"/cgroup.procs", pid)
			}
		}
	}
	return run
}
