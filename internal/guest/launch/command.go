//go:build linux

package launch

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/guest/accounts"
	"github.com/sandq/sandq/internal/guest/spawn"
	"github.com/sandq/sandq/internal/guest/wire"
)

// The exit codes that shells use.
const (
	codeNotExecutable = 126
	codeNotFound      = 127
)

// CannotRun is the error for a command that is missing, or that the kernel will not run.
type CannotRun struct {
	command string
	reason  string
	code    int
}

// NotExecutable returns the error for a command that cannot run, although it may exist.
func NotExecutable(command, reason string) *CannotRun {
	return &CannotRun{command: command, reason: reason, code: codeNotExecutable}
}

func (e *CannotRun) Error() string { return fmt.Sprintf("cannot run %.200q: %s", e.command, e.reason) }

// Report makes the error the program's own failure, as a shell does.
func (e *CannotRun) Report(stderr int, started time.Time) *wire.Exit {
	_, _ = unix.Write(stderr, fmt.Appendf(nil, "sandq: %s\n", e))
	return &wire.Exit{Code: e.code, Wall: time.Since(started)}
}

// blameCommand returns nil unless an error of a script is the job's own doing.
func blameCommand(err error, command, cwd string) *CannotRun {
	failed, ok := errors.AsType[*spawn.CallError](err)
	switch {
	case !ok:
		return nil
	case failed.Name == chdirCall: // an earlier program has removed the folder
		return NotExecutable(command, fmt.Sprintf("cannot enter %.200q: %v", cwd, failed.Errno))
	case failed.Name != spawn.ExecCall:
		return nil
	case failed.Errno == unix.ENOENT:
		return &CannotRun{command: command, reason: failed.Errno.Error(), code: codeNotFound}
	}
	return NotExecutable(command, failed.Errno.Error())
}

// FindProgram resolves a command by the PATH in env, as a shell does. A file without an execute bit is
// chosen only if there is no better one, so that exec reports why it cannot run.
func FindProgram(command, cwd string, env []string) (program string, found bool) {
	if strings.Contains(command, "/") {
		return command, true
	}
	searchPath, _ := LookupEnv(env, "PATH")
	for dir := range strings.SplitSeq(searchPath, ":") {
		if !path.IsAbs(dir) {
			dir = path.Join(cwd, dir)
		}
		candidate := path.Join(dir, command)
		var stat unix.Stat_t
		if unix.Stat(candidate, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if stat.Mode&0o111 != 0 {
			return candidate, true
		}
		if !found {
			program, found = candidate, true
		}
	}
	return program, found
}

// WithHome adds the user's HOME to an environment that has none.
func WithHome(env []string, user accounts.User) []string {
	if _, set := LookupEnv(env, "HOME"); set {
		return env
	}
	return append(env, "HOME="+user.Home)
}

// LookupEnv returns a variable of an environment, and whether it is set.
func LookupEnv(env []string, name string) (string, bool) {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value, true
		}
	}
	return "", false
}
