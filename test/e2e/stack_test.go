//go:build linux

package e2e

import (
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

// The check that a stopped stack has left nothing is worth only what it can see.
func TestLeakCheckSeesEveryKindOfTraceOfARunningStack(t *testing.T) {
	s := shared(t)
	expect(t, s.run(t, shell("echo up")), api.StatusSucceeded, "up\n")
	s.start(t, shell("sleep 300"))
	found, err := testenv.StackTraces(s.dir)
	testenv.Must(t, err)
	for _, kind := range []string{"cgroup", "run-time folder", "loop device", "process", "mount"} {
		if len(found[kind]) == 0 {
			t.Errorf("found no %s, only %v", kind, found)
		}
	}
}
