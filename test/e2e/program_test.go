//go:build linux

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sandq/sandq/internal/testenv"
)

var builds sync.Map

// program builds a package of this module, such as "cmd/sandq", once, and returns its path.
func program(t testing.TB, name string) string {
	t.Helper()
	build, _ := builds.LoadOrStore(name, sync.OnceValue(func() error { return testenv.Build(testDir, nil, name) }))
	testenv.Must(t, build.(func() error)())
	return filepath.Join(testDir, path.Base(name))
}

// command returns a command of a built program that knows of no stack, not even
// the machine's default one.
func command(t testing.TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(program(t, name), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "SANDQ_") && !strings.HasPrefix(v, "SANDQ_CACHE_DIR=")
	})
	cmd.Env = append(cmd.Env, "SANDQ_DEV_DIR="+filepath.Join(testDir, "no-stack"))
	return cmd
}

// command returns a command of a built program that uses this stack.
func (s *stack) command(t testing.TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := command(t, name, args...)
	cmd.Env = append(cmd.Env, s.connection()...)
	return cmd
}

// sandq runs the CLI against this stack.
func (s *stack) sandq(t testing.TB, args ...string) outcome {
	t.Helper()
	return finish(t, s.command(t, "cmd/sandq", args...))
}

// outcome is how a program ended.
type outcome struct {
	code           int
	stdout, stderr string
}

// finish runs a command to its end.
func finish(t testing.TB, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		if _, exited := errors.AsType[*exec.ExitError](err); !exited {
			t.Fatal(err)
		}
	}
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}
