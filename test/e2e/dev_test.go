//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

// devCommand returns "sandq dev" with a stack in dir.
func devCommand(t *testing.T, dir string, args ...string) *exec.Cmd {
	return command(t, "cmd/sandq", append([]string{"dev", "--dir", dir}, args...)...)
}

// serveDev starts a stack that runs until it is signalled, and returns a caller of it.
func serveDev(t *testing.T, dir string) (*exec.Cmd, caller) {
	t.Helper()
	cmd := devCommand(t, dir)
	log, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	testenv.Must(t, err)
	defer log.Close()
	said := func() string {
		text, _ := os.ReadFile(log.Name())
		return string(text)
	}
	cmd.Stderr = log
	testenv.Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
		t.Log(said())
	})
	testenv.Eventually(t, "the stack is ready", func() bool { return strings.Contains(said(), "sandq is ready") })
	t.Setenv("SANDQ_DEV_DIR", dir)
	t.Setenv("SANDQ_URL", "")
	t.Setenv("SANDQ_TOKEN", "")
	config, err := client.ConfigFromEnv()
	testenv.Must(t, err)
	c := newCaller(config.URL, "default", config.Token)
	t.Cleanup(c.close)
	return cmd, c
}

func TestDevStackKeepsItsDataAndLeavesNothingElse(t *testing.T) {
	dir := filepath.Join(testDir, "a dev stack "+api.NewID())
	const script = `echo "$SANDQ_NATS_URL $SANDQ_REDIS_URL" | grep -q '^nats://.* redis://' && "$0" run --id first -- seq 1000 && exit 7`
	got := finish(t, devCommand(t, dir, "--", "sh", "-c", script, program(t, "cmd/sandq")))
	if got.code != 7 || got.stdout != seq(1000) {
		t.Fatalf("got %+v", got)
	}
	testenv.Must(t, testenv.AwaitNoStackTraces(dir))

	cmd, c := serveDev(t, dir)
	expect(t, c.wait(t, "first"), api.StatusSucceeded, seq(1000))
	if got := finish(t, devCommand(t, dir)); got.code != 125 || !strings.Contains(got.stderr, "already runs") {
		t.Errorf("a second stack in one folder: %+v", got)
	}

	// Killed, it cannot clean up, so its next start does.
	_, err := c.Submit(t.Context(), api.JobRequest{ID: "cut", Shell: new("echo up; sleep 777")})
	testenv.Must(t, err)
	c.subscribe(t, "cut").next(t)
	testenv.Must(t, cmd.Process.Kill())
	_ = cmd.Wait()
	cmd, c = serveDev(t, dir)
	if job := c.wait(t, "cut"); job.Status != api.StatusLost || job.Attempts != 1 {
		t.Errorf("got %+v", job)
	}
	expect(t, c.wait(t, "first"), api.StatusSucceeded, seq(1000))
	testenv.Must(t, cmd.Process.Signal(syscall.SIGINT))
	testenv.Must(t, cmd.Wait())
	testenv.Must(t, testenv.AwaitNoStackTraces(dir))
}

func TestDevSaysWhatIsMissingAndRunsNothing(t *testing.T) {
	// Unlike testDir, this is open to the user without root.
	open, err := os.MkdirTemp("", "sandq-open")
	testenv.Must(t, err)
	defer os.RemoveAll(open)
	binary, err := os.ReadFile(program(t, "cmd/sandq"))
	testenv.Must(t, err)
	testenv.Must(t, os.WriteFile(filepath.Join(open, "sandq"), binary, 0o755))
	testenv.Must(t, os.Chmod(open, 0o755))
	config := filepath.Join(open, "bad.yaml")
	testenv.Must(t, os.WriteFile(config, []byte("templates:\n  default:\n    limit: {}\n"), 0o600))

	dir := filepath.Join(open, "stack")
	for want, change := range map[string]func(*exec.Cmd){
		"need root: run this with sudo": func(cmd *exec.Cmd) {
			cmd.Path, cmd.Dir = filepath.Join(open, "sandq"), open
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		},
		`containerd is not installed: run "make setup"`: func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "PATH="+t.TempDir()) },
		"line 3":  func(cmd *exec.Cmd) { cmd.Args[4] = "--config=" + config },
		"--slots": func(cmd *exec.Cmd) { cmd.Args[4] = "--slots=-1" },
	} {
		cmd := devCommand(t, dir, "--slots=1", "--", "/bin/echo", "it ran")
		change(cmd)
		got := finish(t, cmd)
		if _, err := os.Stat(dir); got.code != 125 || got.stdout != "" || !strings.Contains(got.stderr, want) || err == nil {
			t.Errorf("got %+v, want %q and no folder (%v)", got, want, err)
		}
	}
}
