//go:build linux

package launch

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/spawn"
	"github.com/sandq/sandq/internal/guest/wire"
)

// onEveryForker runs a test with the forkers that need no privileges.
func onEveryForker(t *testing.T, test func(*testing.T, Launcher)) {
	for name, forker := range map[string]spawn.Forker{"clone3": spawn.Clone3{}, "clone": spawn.Clone{}} {
		t.Run(name, func(t *testing.T) {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			test(t, Launcher{Forker: forker})
		})
	}
}

// run returns the exit code of a command, and all that it printed.
func run(t *testing.T, l Launcher, cwd string, spec wire.Run) (int, string) {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	fd := int(output.Fd())
	spec.Env, spec.StackBytes = []string{"PATH=/usr/bin:/bin"}, 4<<20
	process := Process{Run: &spec, User: accounts.User{Home: "/home/own"}, Cwd: cwd, Stdio: []int{fd, fd, fd}, Gate: NoGate}
	pid, started, err := l.Start(process, func(*spawn.Script) {})
	var exit *wire.Exit
	if cannot, ok := errors.AsType[*CannotRun](err); ok {
		exit = cannot.Report(fd, started)
	} else {
		var status unix.WaitStatus
		var usage unix.Rusage
		if err == nil {
			_, err = unix.Wait4(pid, &status, 0, &usage)
		}
		if err != nil {
			t.Fatal(err)
		}
		exit = ExitOf(status, &usage, started)
	}
	printed, err := os.ReadFile(output.Name())
	if err != nil {
		t.Fatal(err)
	}
	return exit.Code, string(printed)
}

func TestProcessGetsItsFolderHomeStackAndSignals(t *testing.T) {
	onEveryForker(t, func(t *testing.T, l Launcher) {
		argv := []string{"no-such-shell", "-c", "echo $PWD $HOME $(ulimit -s) $(grep SigBlk /proc/self/status); exit 7"}
		code, printed := run(t, l, "/usr", wire.Run{Argv: argv, Fallback: "sh"})
		if code != 7 || printed != "/usr /home/own 4096 SigBlk: 0000000000000000\n" {
			t.Errorf("got %d and %q", code, printed)
		}
	})
}

func TestCommandThatCannotRunFailsAsInAShell(t *testing.T) {
	onEveryForker(t, func(t *testing.T, l Launcher) {
		for _, c := range []struct {
			command, cwd string
			code         int
			reason       string
		}{
			{"no-such-tool", "/", 127, "command not found in PATH"},
			{"/no/such/tool", "/", 127, "no such file or directory"},
			{"/etc/passwd", "/", 126, "permission denied"},
			{"sh", "/no/such/folder", 126, "cannot enter"},
		} {
			code, printed := run(t, l, c.cwd, wire.Run{Argv: []string{c.command}})
			if code != c.code || !strings.Contains(printed, c.reason) {
				t.Errorf("%s in %s: got %d and %q", c.command, c.cwd, code, printed)
			}
		}
	})
}
